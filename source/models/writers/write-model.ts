// The second half of export and average: from a finished model to the files that are written.
import {safetensorsOutput} from '../../formats/codecs/safetensors.js';
import {type Output, textOutput, writingPlan} from '../../engine/plan.js';
import {mostBytesPerFileInParts} from '../../engine/split.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {configName} from '../../formats/hf/config.js';
import {isTrainerName, trainerState} from '../../formats/reading/trainer-state.js';
import {type Target, isTorchFileName} from './index.js';
import type {ModelFile} from '../model.js';
import {type PretrainingFramework, frameworkTitles, frameworkOf} from '../pretraining/recognise.js';
import {type TargetResult, writeAs} from '../pretraining/targets.js';
import {basename} from '../../storage/location.js';
import {carriedRecord} from '../../saves/inventory.js';
import {type Conversion, copiedSideFile} from '../conversions/conversion.js';
import {hasAdapterTensors} from '../weight-warnings.js';
import {type Library, adapterConfigName, libraryOf} from './libraries.js';
import {describeMapping} from '../mapping/report.js';
import type {SavedModel} from '../mapping/saved-form.js';
import {shardOutputs, shardSizeForParts, wholeTensors} from './shards.js';

export type ResultOptions = {
	destination: string;
	to?: Target;
	maxShardSize?: number;
	/** Set where the work is split over machines, each of which writes whole files. */
	inParts?: boolean;
	parts?: number;
	raw?: boolean;
	dryRun?: boolean;
	verify: boolean;
};

export type ResultRequest = {
	model: SavedModel;
	/** Every checkpoint that is read, the first input first. */
	inputs: OpenCheckpoint[];
	/** Further files, for a result that is a directory. */
	extraOutputs?: Output[];
};

export async function layOutResult(request: ResultRequest, options: ResultOptions): Promise<Conversion> {
	const {model, inputs, extraOutputs = []} = request;
	const {destination, to = 'hf'} = options;
	const maxShardSize = options.maxShardSize ?? (options.inParts ? mostBytesPerFileInParts : undefined);
	const source = inputs[0]!;
	const library = libraryOf(model, source);
	const {tensors, config} = model;
	const torchStem = library.name === 'transformers' ? undefined : library.stem;
	const {outputs, sidePrefix, ...written} = to === 'hf'
		? writeForLibrary(model, library, options)
		: await writeAs(to, {tensors, config, source, destination, maxShardSize, torchStem});
	if (written.shape === 'directory') {
		const beside = sideOutputs(model, library).map(output => ({...output, name: sidePrefix + output.name}));
		outputs.push(...extraOutputs, ...beside, ...trainerMarker(source, destination));
	}

	return {
		...written,
		plan: writingPlan(firstOfEachName(outputs), options.verify),
		inputs,
		warnings: [...new Set([...model.warnings, ...written.warnings])],
		details: {mapping: model.report ?? null, ...model.details, ...written.details},
		lines: [...mappingLines(model, options), ...written.lines],
	};
}

function mappingLines({report, details}: SavedModel, {to = 'hf', dryRun = false}: ResultOptions): string[] {
	const trainer = details['converted_from'] as PretrainingFramework | undefined;
	if (!report || to !== 'hf') {
		return [];
	}

	// The trainer's mapping has changed every name, and left the family's rules nothing to do.
	return trainer
		? [`Converted from ${frameworkTitles[trainer]} to ${report.class ?? report.family}.`]
		: describeMapping(report, dryRun);
}

function writeForLibrary(model: SavedModel, library: Library, options: ResultOptions): TargetResult {
	const {destination, raw, to} = options;
	const isFile = destination.endsWith('.safetensors');
	const warnings: string[] = [];
	// A trainer's own names come with a warning of their own.
	const needsConfig = !library.isAdapter && (raw ? !isFile : frameworkOf({weights: model.tensors}) === undefined);
	if (needsConfig && !model.config) {
		warnings.push(`There is no config.json, so ${library.name} cannot load the result yet. --config DIR adds one.`);
	}

	if (to === undefined && isTorchFileName(destination)) {
		warnings.push(`${destination} will be a directory of safetensors. --to torch writes one torch file.`);
	}

	const outputs = isFile
		? [safetensorsOutput(basename(destination), wholeTensors(model.tensors), library.metadata)]
		: weightOutputs(model, library, options);
	const shape = isFile ? 'file' : 'directory';
	return {outputs, shape, sidePrefix: '', tensors: model.tensors.length, warnings, details: {}, lines: []};
}

function weightOutputs(model: SavedModel, library: Library, options: ResultOptions): Output[] {
	const byName = new Map(model.tensors.map(tensor => [tensor.name, tensor]));
	const groups = model.shardGroups.map(group => group.map(name => byName.get(name)!));
	const asked = options.maxShardSize ?? (options.inParts ? shardSizeForParts(groups, options.parts) : undefined);
	return shardOutputs(groups, {
		...library,
		maxShardSize: library.isAdapter ? Infinity : asked ?? library.shardSize!,
		parameters: library.name === 'transformers' ? model.parameters : undefined,
	});
}

function sideOutputs({config, files, tensors}: SavedModel, library: Library): Output[] {
	// With an adapter's config beside a whole model, from_pretrained would look for the adapter's weights and fail.
	const isWholeModel = !library.isAdapter && !hasAdapterTensors(tensors);
	const carried = files.filter(({name}) => !(isWholeModel && name === adapterConfigName));
	const record = carriedRecord(carried.flatMap(file => 'path' in file ? [{role: 'config', ...file}] : []));
	const generated = [config && {name: configName, text: config.text}, record].filter(file => file !== undefined);
	return [...generated, ...carried].map(file => outputOf(file));
}

const outputOf = (file: ModelFile): Output => 'text' in file ? textOutput(file.name, file.text) : copiedSideFile(file);

// A directory with a Trainer's name would count as an unfinished save without this file.
function trainerMarker({step}: OpenCheckpoint, destination: string): Output[] {
	const text = `${JSON.stringify({global_step: step ?? null}, undefined, 2)}\n`;
	return isTrainerName(basename(destination)) ? [textOutput(trainerState, text)] : [];
}

function firstOfEachName(outputs: Output[]): Output[] {
	const byName = new Map<string, Output>();
	for (const output of outputs) {
		byName.set(output.name, byName.get(output.name) ?? output);
	}

	return [...byName.values()];
}
