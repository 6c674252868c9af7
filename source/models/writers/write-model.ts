// The second half of export and average: from a finished model to the files that are written, in any format.
import {join as joinWords} from 'shlex';
import {firstOfEach} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {type Output, textOutput, writingPlan} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {configName} from '../../formats/hf/config.js';
import {carriedRecord} from '../../saves/inventory.js';
import {isTrainerName, trainerState} from '../../saves/trainers/transformers.js';
import {basename} from '../../storage/location.js';
import {type Conversion, copiedSideFile} from '../conversions/conversion.js';
import {describeMerge} from '../lora/describe.js';
import {adapterConfigName} from '../lora/settings.js';
import type {MappingReport} from '../mapping/report.js';
import type {AccompanyingFile, ModelDetails, SavedModel} from '../model.js';
import {unrounded} from '../precision.js';
import {describeQuantising} from '../quantised/describe.js';
import {type QuantisingFacts, isFp8Form, quantiseModel} from '../quantised/to-fp8.js';
import {hasAdapterTensors} from '../weight-warnings.js';
import {withoutLocalPaths} from './local-paths.js';
import {requireFit} from './require-fit.js';
import {type Library, libraryOf} from './libraries.js';
import type {LoadInstructions, Writer, WriterOptions} from './writer.js';
import {type WriterName, isTorchFileName, writers} from './index.js';

export type WriteModelOptions = WriterOptions & {config?: string; to?: WriterName; verify: boolean};

/** The keys that an export adds to the JSON result. The last five are there unless the format is `hf`. */
export type ExportDetails = ModelDetails & {
	mapping: MappingReport | null;
	to?: WriterName;
	/** The trainer's flags that load the result, as a list of words. */
	load_flags?: string[] | null;
	/** A line of Python that loads it, where there are no flags. */
	load_python?: string | null;
	load_commands?: string[] | null;
	load_note?: string | null;
};

type FinishedModel = {
	model: SavedModel;
	/** Every checkpoint that is read, the first input first. */
	inputs: OpenCheckpoint[];
	/** Further files, for a result that is a directory. */
	extraOutputs?: Output[];
	/** Set if its weights are worked out on the way, as in a merge or a mean. */
	isComputed?: boolean;
};

/** Every model passes through here on its way to any writer. */
export async function writeModel(
	{model: planned, inputs, extraOutputs = [], isComputed = false}: FinishedModel,
	options: WriteModelOptions,
): Promise<Conversion<ExportDetails>> {
	const {destination, to = 'hf'} = options;
	const nameWarnings = checkDestinationName(options);
	const writer: Writer = writers[to];
	const source = inputs[0]!;
	const library = libraryOf(planned, source);
	const isOneFile = writer.isSelfContained === true || writer.filePattern?.test(destination) === true;
	const fileName = isOneFile ? basename(destination) : undefined;
	const fit = library.isAdapter ? planned : await requireFit(planned, {...options, writer, isOneFile});
	const model = forQuantising(fit, options.quantize, {isOneFile, isComputed});

	const {default: write} = await writer.load();
	const written = write({...options, model, source, library, fileName});
	const {outputs, folder = '', warnings = [], instructions} = written;
	const repairs = model.details.repairs ?? [];
	const lines = [...written.lines ?? [], ...repairs, ...describeQuantising(model.details)];
	if (fileName === undefined) {
		const beside = sideOutputs(withoutLocalPaths(model), library)
			.map(output => ({...output, name: folder + output.name}));
		outputs.push(...extraOutputs, ...beside, ...trainerMarker(source, destination));
	}

	const linkWarnings = isOneFile ? [] : foreignLinkWarnings(model);
	return {
		plan: writingPlan(firstOfEach(outputs, ({name}) => name), options.verify),
		shape: fileName === undefined ? 'directory' : 'file',
		inputs: [...new Set([...inputs, model.base ?? source])],
		tensors: written.tensors ?? model.tensors.length,
		warnings: [...new Set([...model.warnings, ...warnings, ...nameWarnings, ...linkWarnings])],
		details: {
			mapping: model.report ?? null,
			...model.details,
			repairs,
			...instructions && loadingDetails(to, instructions),
		},
		lines: [
			...describeMerge(model.details.lora, options.dryRun),
			...lines,
			...instructions ? loadingLines(instructions) : [],
		],
	};
}

/** Computed weights are quantised from float32, and so rounded only once. GGUF's writer makes its own blocks. */
function forQuantising(model: SavedModel, scheme: string | undefined, facts: QuantisingFacts): SavedModel {
	if (isFp8Form(scheme)) {
		return quantiseModel(model, scheme, facts);
	}

	const isWidened = scheme !== undefined && facts.isComputed;
	return isWidened ? {...model, tensors: model.tensors.map(tensor => unrounded(tensor))} : model;
}

/** Refuses or warns of a destination whose name suggests another format. */
function checkDestinationName({destination, to}: WriteModelOptions): string[] {
	if (to !== undefined && to !== 'hf' && writers.hf.filePattern.test(destination)) {
		const message = `${mention('to', to)} does not write safetensors, `
			+ `so ${destination} would be a misleading name.`;
		throw new UserError('wrong-destination', message, {path: destination});
	}

	if (to !== 'gguf' && writers.gguf.filePattern.test(destination)) {
		const message = `${mention('to', to ?? 'hf')} does not write GGUF, `
			+ `so ${destination} would be a misleading name.`;
		throw new UserError('wrong-destination', message, {path: destination});
	}

	return to === undefined && isTorchFileName(destination)
		? [`${destination} will be a directory of safetensors. ${mention('to', 'torch')} writes one torch file.`]
		: [];
}

function loadingDetails(to: WriterName, {flags, python, commands, note}: LoadInstructions): Partial<ExportDetails> {
	return {
		to,
		load_flags: flags ?? null,
		load_python: python ?? null,
		load_commands: commands ?? null,
		load_note: note ?? null,
	};
}

function loadingLines({heading, flags, python, commands, note}: LoadInstructions): string[] {
	const code = commands ?? [flags ? joinWords(flags) : python];
	return [heading, ...code.map(line => `  ${line}`), note].filter(line => line !== undefined);
}

const isForeign = (file: AccompanyingFile): boolean => 'path' in file && file.isForeign === true;

function foreignLinkWarnings({files}: SavedModel): string[] {
	return files.filter(file => isForeign(file)).map(({name}) =>
		`Left out ${name}, a link to a file outside the checkpoint. Copy it yourself if it belongs to the model.`);
}

function sideOutputs({config, files, tensors}: SavedModel, library: Library): Output[] {
	// With an adapter's config beside a whole model, from_pretrained would look for the adapter's weights and fail.
	const isWholeModel = !library.isAdapter && !hasAdapterTensors(tensors);
	const carried = files.filter(file => !isForeign(file) && !(isWholeModel && file.name === adapterConfigName));
	const record = carriedRecord(carried.flatMap(file => 'path' in file ? [{role: 'config', ...file}] : []));
	const generated = [config && {name: configName, text: config.text}, record].filter(file => file !== undefined);
	return [...generated, ...carried]
		.map(file => 'text' in file ? textOutput(file.name, file.text) : copiedSideFile(file));
}

// Without this file, a directory named like a Trainer's save (`checkpoint-500`) would count as an unfinished one.
function trainerMarker({step}: OpenCheckpoint, destination: string): Output[] {
	const text = `${JSON.stringify({global_step: step ?? null}, undefined, 2)}\n`;
	return isTrainerName(basename(destination)) ? [textOutput(trainerState, text)] : [];
}
