// The second half of export and average: from a finished model to the files that are written.
import {safetensorsOutput} from '../../codecs/safetensors.js';
import {type Output, textOutput, writingPlan} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {configName} from '../../formats/hf/config.js';
import {isTrainerName, trainerState} from '../../formats/reading/trainer-state.js';
import {type Target, isTorchFileName} from '../../formats/writers/index.js';
import type {ModelFile} from '../../mappings/model.js';
import {type TargetResult, writeAs} from '../../mappings/native/targets.js';
import {basename} from '../../storage/location.js';
import {carriedRecord} from '../../trainers/inventory.js';
import {type Conversion, copiedSideFile} from '../conversion.js';
import {isAdapterTensor} from '../model-warnings.js';
import {type Library, adapterConfigName, libraryOf} from './libraries.js';
import {describeMapping} from './report.js';
import type {SavedModel} from './saved-form.js';
import {shardOutputs, wholeTensors} from './shards.js';

export type ResultOptions = {
	destination: string;
	to?: Target;
	maxShardSize?: number;
	raw?: boolean;
	dryRun?: boolean;
	verify: boolean;
};

export type ResultRequest = {
	model: SavedModel;
	inputs: OpenCheckpoint[];
	/** Further files, for a result that is a directory. They replace the model's files of the same names. */
	extraOutputs?: Output[];
};

export async function layOutResult({model, inputs, extraOutputs = []}: ResultRequest, options: ResultOptions): Promise<Conversion> {
	const {destination, maxShardSize, to = 'hf'} = options;
	const source = inputs[0]!;
	const {outputs, sidePrefix, ...written} = to === 'hf'
		? writeForLibrary(model, source, options)
		: await writeAs(to, {tensors: model.tensors, config: model.config, source, destination, maxShardSize});
	const beside = (): Output[] => sideOutputs(model).map(output => ({...output, name: sidePrefix + output.name}));
	const files = written.shape === 'file' ? [] : [...extraOutputs, ...beside(), ...trainerMarker(source, options)];
	const mapping = model.report ? describeMapping(model.report, options.dryRun === true) : [];
	return {
		...written,
		plan: writingPlan(firstOfEachName([...outputs, ...files]), options.verify),
		inputs,
		warnings: [...new Set([...model.warnings, ...written.warnings])],
		details: {mapping: model.report ?? null, ...model.details, ...written.details},
		lines: [...mapping, ...written.lines],
	};
}

function writeForLibrary(model: SavedModel, source: OpenCheckpoint, options: ResultOptions): TargetResult {
	const library = libraryOf(model, source);
	const isFile = options.destination.endsWith('.safetensors');
	const lacksConfig = library.needsConfig && !model.config && !(isFile && options.raw);
	const warnings: string[] = [];
	if (lacksConfig) {
		warnings.push(`There is no config.json, so ${library.name} cannot load the result yet. --config DIR adds one.`);
	}

	if (options.to === undefined && isTorchFileName(options.destination)) {
		warnings.push(`${options.destination} will be a directory of safetensors. --to torch writes one torch file.`);
	}

	return {
		outputs: isFile
			? [safetensorsOutput(basename(options.destination), wholeTensors(model.tensors), library.metadata)]
			: weightOutputs(model, library, options),
		shape: isFile ? 'file' : 'directory',
		tensors: model.tensors.length,
		sidePrefix: '',
		warnings,
		details: {},
		lines: [],
	};
}

function weightOutputs({tensors, shardGroups, parameters}: SavedModel, library: Library, options: ResultOptions): Output[] {
	const byName = new Map(tensors.map(tensor => [tensor.name, tensor]));
	return shardOutputs(shardGroups.map(group => group.map(name => byName.get(name)!)), {
		...library,
		maxShardSize: library.defaultShardSize === undefined ? Infinity : options.maxShardSize ?? library.defaultShardSize,
		parameters: library.name === 'transformers' ? parameters : undefined,
	});
}

function sideOutputs({config, files, tensors}: SavedModel): Output[] {
	// With this file beside a whole model, from_pretrained would look for an adapter's weights and fail.
	const isWholeModel = config !== undefined && !tensors.some(({name}) => isAdapterTensor(name) || name.startsWith('base_model.'));
	const carried = files.filter(({name}) => !(isWholeModel && name === adapterConfigName));
	const record = carriedRecord(carried.flatMap(file => 'path' in file ? [{role: 'config', ...file}] : []));
	const generated = [config && {name: configName, text: config.text}, record].filter(file => file !== undefined);
	return [...generated, ...carried].map(file => outputOf(file));
}

const outputOf = (file: ModelFile): Output => 'text' in file ? textOutput(file.name, file.text) : copiedSideFile(file);

// A directory with a Trainer's name would count as an unfinished save without this file.
function trainerMarker({step}: OpenCheckpoint, {destination}: ResultOptions): Output[] {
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
