// The first half of export, average and diff: each input becomes a model under the names that are to be written.
import pMap from 'p-map';
import type {AllowOptions} from '../../core/allow.js';
import type {FloatDtype} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {Control} from '../../engine/control.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {isLikelyBuffer} from '../../formats/reading/names.js';
import {requireConvertible} from '../../saves/open.js';
import {compareTensors} from '../examine/compare.js';
import type {LoraOptions} from '../lora/adapter.js';
import {applyAdapters} from '../lora/apply.js';
import {readModelFiles} from '../model-files.js';
import {type EqualityTest, type Model, type SavedModel, withWarnings} from '../model.js';
import {isQuantisedWeight} from '../precision.js';
import {type PretrainingOptions, fromFrameworkNames} from '../pretraining/convert.js';
import {withCommonVocabulary} from '../pretraining/megatron/vocabulary.js';
import {frameworkOf} from '../pretraining/recognise.js';
import {configOfCodes, decodeTensors, withDecoded} from '../quantised/decode.js';
import {identifyFamily} from '../transformers/index.js';
import {inNaturalOrder, namesOf, sampleOf} from '../transformers/names.js';
import {adapterWarnings, hasAdapterTensors, shortfalls} from '../weight-warnings.js';
import {type WriterName, writers} from '../writers/index.js';
import type {Writer} from '../writers/writer.js';
import {type ModelInput, chooseNaming, defaultNaming} from './naming.js';
import {stripPrefix, stripWrapper} from './prefix.js';
import {beginSaving, countElements, finishSaving} from './saved-form.js';
import {findBrokenTies} from './ties.js';

export type InputOptions = Omit<PretrainingOptions, 'areEqual'> & LoraOptions & AllowOptions & {
	raw?: boolean;
	to?: WriterName;
	dequantize?: boolean;
	quantize?: string;
	/** What the result is written in, and so what a quantised input is decoded to. */
	dtype?: FloatDtype | 'same';
	/** A directory or a config.json, which supplies what the checkpoint lacks. */
	config?: string;
	stripPrefix?: string;
	/** A dry run reads no tensor, so it trusts the config's ties. */
	dryRun?: boolean;
};

export async function mapInputs(
	checkpoints: OpenCheckpoint[],
	options: InputOptions,
	control: Control,
): Promise<SavedModel[]> {
	const areEqual = equalityTest(options, control);
	const wanted = namesWanted(options);
	if (wanted === 'base' || wanted === 'transformers') {
		assertMappable(checkpoints);
	}

	const opened = await openInputs(checkpoints, options, {areEqual, control});
	const inputs = wanted === 'source'
		? opened
		: await pMap(opened, async input => withoutFrameworkNames(input, {...options, areEqual}), {concurrency: 1});
	const models = withCommonVocabulary(inputs.map(({model}) => model));
	// With an adapter, the prefix was taken off as that was opened.
	const prefix = options.mergeLora === true || options.adapterOnly === true ? undefined : options.stripPrefix;
	if (wanted === 'source' || wanted === 'state-dict') {
		return Promise.all(models.map(async model => {
			const findsPrefix = wanted === 'state-dict' && prefix === undefined;
			const stripped = findsPrefix ? await stripWrapper(model, {onlyIfNeeded: true}) : stripPrefix(model, prefix);
			return options.raw ? asRaw(stripped.model) : asStateDict(stripped.model);
		}));
	}

	// The rules for Megatron and torchtitan expect the names of a new model, so a base's names are not followed.
	const {naming, warnings} = wanted === 'transformers' ? defaultNaming : chooseNaming(inputs, options.config);
	const pending = await Promise.all(models.map(async (model, index) => {
		const request = {naming, isFromFiles: inputs[index]!.isFromFiles, stripPrefix: prefix};
		return beginSaving(withWarnings(model, warnings), request);
	}));
	const brokenTies = await findBrokenTies(pending.flatMap(({ties}) => ties), areEqual);
	return pending.map(model => finishSaving(model, brokenTies));
}

export function namesWanted({raw, adapterOnly, to = 'hf'}: InputOptions): Writer['names'] {
	return raw === true || adapterOnly === true ? 'source' : writers[to].names;
}

/** Whether quantised inputs become plain floats, before any mapping. The base of a LoRA merge is decoded as needed. */
export function decodesInputs({dequantize, quantize, to = 'hf'}: InputOptions): boolean {
	return dequantize === true || quantize !== undefined || (writers[to] as Writer).needsFloats === true;
}

function assertMappable(checkpoints: OpenCheckpoint[]): void {
	const {path, ownNamesOf} = checkpoints.find(checkpoint => checkpoint.ownNamesOf !== undefined) ?? {};
	if (ownNamesOf !== undefined) {
		const message = `${path} has ${ownNamesOf}'s own tensor names, and ckptop has no mapping from them to those of `
			+ `transformers. ${mention('raw')} keeps them as they are.`;
		throw new UserError('unsupported-layout', message, {path});
	}
}

async function openInputs(
	checkpoints: OpenCheckpoint[],
	options: InputOptions,
	reading: {areEqual: EqualityTest; control: Control},
): Promise<ModelInput[]> {
	const adapted = await applyAdapters(checkpoints, options, reading);
	const inputs = checkpoints.map((checkpoint, index) => adapted[index]
		? {checkpoint, model: adapted[index], isFromFiles: false, isSavedModel: false}
		: openInput(checkpoint, options));
	// A sharded save often has no config, so it borrows that of another input, such as its own export.
	const donor = inputs.find(({model}) => model.config)?.model;
	return inputs.map(input => {
		const {config, files} = input.model.config ? input.model : donor ?? input.model;
		const model = {...input.model, config, files};
		return {...input, model: withWarnings(model, checkInferredShapes(input.checkpoint, model))};
	});
}

function openInput(checkpoint: OpenCheckpoint, options: InputOptions): ModelInput {
	const {weights, format, fileTable} = requireConvertible(checkpoint);
	const {config, files} = readModelFiles(checkpoint, options.config);
	const warnings = [...checkpoint.warnings, ...adapterWarnings(weights)];
	const isFromFiles = format === 'hf' && fileTable.files.some(({path}) => path.endsWith('.safetensors'));
	const model = {tensors: weights, config, files, warnings, details: {}};
	return {
		checkpoint,
		model: decodesInputs(options) ? decodeInput(checkpoint, model, options) : model,
		isFromFiles,
		isSavedModel: isFromFiles && config !== undefined,
	};
}

function decodeInput(checkpoint: OpenCheckpoint, model: Model, {config, dtype}: InputOptions): Model {
	const describing = config === undefined ? model.config : configOfCodes(checkpoint, config);
	const decoded = decodeTensors(model.tensors, describing, dtype === 'same' ? undefined : dtype);
	return decoded ? withDecoded({...model, tensors: decoded.tensors}, decoded) : model;
}

/** Where the full shapes are not recorded, only the config can show that a rank is missing. Returns warnings. */
function checkInferredShapes({hasInferredShapes, path}: OpenCheckpoint, {tensors, config}: Model): string[] {
	if (!hasInferredShapes) {
		return [];
	}

	const [shortfall] = shortfalls(tensors, config);
	if (shortfall !== undefined) {
		const message = `${path} is incomplete: ${shortfall} The last rank's file is probably missing.`;
		throw new UserError('incomplete', message, {path});
	}

	const doubt = 'These shards do not record the full shapes, so without a config that gives the sizes, '
		+ 'ckptop cannot tell whether the last rank\'s file is missing.';
	return typeof config?.values['vocab_size'] === 'number' ? [] : [doubt];
}

async function withoutFrameworkNames(input: ModelInput, options: PretrainingOptions): Promise<ModelInput> {
	if (await hasLookalikeNames(input.model)) {
		return input;
	}

	const model = await fromFrameworkNames(input.checkpoint, input.model, options);
	const isConverted = model.tensors !== input.model.tensors;
	return isConverted ? {...input, model, isFromFiles: true, isSavedModel: false} : {...input, model};
}

// A few families of transformers have the names of Meta's Llama, as torchtitan does. They need no conversion.
async function hasLookalikeNames({tensors, config}: Model): Promise<boolean> {
	const names = frameworkOf({weights: tensors}) === undefined ? [] : sampleOf(namesOf(tensors));
	const identity = names.length > 0 ? await identifyFamily(config, names) : undefined;
	return identity?.family?.countLoadable(names) === names.length;
}

function equalityTest({dryRun}: InputOptions, control: Control): EqualityTest {
	return async pairs => {
		if (dryRun === true || pairs.length === 0) {
			return pairs.map(() => true);
		}

		// No checksums here: the tensor that is kept is checked as it is written, and its twin only has to equal it.
		const comparisons = await compareTensors(pairs, control, {phase: 'confirm tie', verify: false});
		return comparisons.map(({isEqual}) => isEqual);
	};
}

/** Every weight keeps its name, and the config stays as it is. */
function asRaw(model: Model): SavedModel {
	return {
		...model,
		shardGroups: inNaturalOrder(model.tensors).map(({name}) => [name]),
		parameters: countElements(model.tensors.filter(tensor => !isLikelyBuffer(tensor))),
	};
}

/** Every weight keeps its name. The family tells a cast what stays in float32. */
async function asStateDict(model: Model): Promise<SavedModel> {
	const {tensors, config} = model;
	const isPlain = !hasAdapterTensors(tensors) && !tensors.some(tensor => isQuantisedWeight(tensor));
	const identity = isPlain ? await identifyFamily(config, namesOf(tensors)) : undefined;
	return {...asRaw(model), family: identity?.family};
}
