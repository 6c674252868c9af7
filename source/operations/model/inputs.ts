// The first half of export, average and diff: each input becomes a model under the names that are to be written.
import pMap from 'p-map';
import {UserError} from '../../checkpoint/errors.js';
import type {Control} from '../../engine/control.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {type Target, type Writer, writers} from '../../formats/writers/index.js';
import type {Model} from '../../mappings/model.js';
import {type NativeOptions, fromTrainerNames, withCommonVocabulary} from '../../mappings/native/index.js';
import type {Naming} from '../../mappings/transformers/saving.js';
import {realPath} from '../../storage/files.js';
import {requireConvertible} from '../../trainers/open.js';
import {compareTensors} from '../compare.js';
import {modelWarnings, shortfalls} from '../model-warnings.js';
import {readBaseNames} from './base-names.js';
import {readModelFiles} from './files.js';
import {stripPrefix} from './prefix.js';
import {type SavedModel, asRaw, beginSaving, finishSaving} from './saved-form.js';
import {type EqualityTest, findBrokenTies} from './ties.js';

export type InputOptions = Omit<NativeOptions, 'areEqual'> & {
	raw?: boolean;
	to?: Target;
	/** A directory or a config.json, whose files replace the checkpoint's. */
	config?: string;
	stripPrefix?: string;
	/** A dry run reads no tensor, so it trusts the config's ties. */
	dryRun?: boolean;
};

type Input = {
	checkpoint: OpenCheckpoint;
	model: Model;
	/** Whether it is a model directory as save_pretrained writes one: safetensors with a config. */
	isSavedModel: boolean;
	/** Whether its names are on-disk ones, in a family where the names alone do not show that. */
	isFromFiles: boolean;
};

type ChosenNaming = {naming: Naming; warnings: string[]};

const defaultNaming: ChosenNaming = {naming: {kind: 'default'}, warnings: []};

export async function mapInputs(checkpoints: OpenCheckpoint[], options: InputOptions, control: Control): Promise<SavedModel[]> {
	const areEqual = equalityTest(options, control);
	const names = namesWanted(options);
	const opened = withSharedConfig(checkpoints.map(checkpoint => openInput(checkpoint, options)));
	for (const {checkpoint, model} of opened) {
		model.warnings.push(...inferredShapeWarnings(checkpoint, model));
	}

	const inputs = names === 'source'
		? opened
		: await pMap(opened, async input => withoutTrainerNames(input, {...options, areEqual}), {concurrency: 1});
	const models = withCommonVocabulary(inputs.map(({model}) => model));
	if (names === 'source' || names === 'state-dict') {
		return models.map(model => {
			const warnings = [...model.warnings, ...shortfalls(model.tensors, model.config)];
			return asRaw(stripPrefix({...model, warnings}, options.stripPrefix ?? '').model);
		});
	}

	// A trainer's mapping starts from the names of a new model, whatever those of its base.
	const {naming, warnings} = names === 'transformers' ? defaultNaming : chooseNaming(inputs, options);
	const pending = await Promise.all(models.map(async (model, index) => beginSaving(
		{...model, warnings: [...model.warnings, ...warnings]},
		{naming, isFromFiles: inputs[index]!.isFromFiles, stripPrefix: options.stripPrefix},
	)));
	const brokenTies = await findBrokenTies(pending.flatMap(({ties}) => ties), areEqual);
	return pending.map(model => finishSaving(model, brokenTies));
}

/** How far the names are mapped: see the writers' `names`. `hf` goes all the way, and follows a base. */
export function namesWanted({raw, to = 'hf'}: InputOptions): Writer['names'] | 'hf' {
	if (raw) {
		return 'source';
	}

	return to === 'hf' ? to : writers[to].names;
}

async function withoutTrainerNames(input: Input, options: NativeOptions): Promise<Input> {
	const model = await fromTrainerNames(input.checkpoint, input.model, options);
	const isConverted = model.tensors !== input.model.tensors;
	return isConverted ? {...input, model, isFromFiles: true, isSavedModel: false} : {...input, model};
}

function openInput(checkpoint: OpenCheckpoint, options: InputOptions): Input {
	const {weights, warnings, format, fileTable} = requireConvertible(checkpoint);
	const {config, files} = readModelFiles(checkpoint, options.config);
	const isFromFiles = format === 'hf' && fileTable.files.some(({path}) => path.endsWith('.safetensors'));
	return {
		checkpoint,
		model: {tensors: weights, config, files, warnings: [...warnings, ...modelWarnings(weights, undefined)], details: {}},
		isSavedModel: isFromFiles && config !== undefined && options.config === undefined,
		isFromFiles,
	};
}

// A sharded save often has no config, while its export has.
function withSharedConfig(inputs: Input[]): Input[] {
	const donor = inputs.find(({model}) => model.config)?.model;
	return inputs.map(input => input.model.config ?? !donor
		? input
		: {...input, model: {...input.model, config: donor!.config, files: donor!.files}});
}

function inferredShapeWarnings({hasInferredShapes, weights, path}: OpenCheckpoint, {config}: Model): string[] {
	if (!hasInferredShapes) {
		return [];
	}

	const [shortfall] = shortfalls(weights, config);
	if (shortfall !== undefined) {
		throw new UserError('incomplete', `${path} is incomplete: ${shortfall} The last rank's file is probably missing.`, {path});
	}

	const doubt = 'These shards do not record the full shapes, so without a config that gives the sizes, '
		+ 'ckptop cannot tell whether the last rank\'s file is missing.';
	return typeof config?.values['vocab_size'] === 'number' ? [] : [doubt];
}

/** All inputs get one naming, so that their tensors can be paired. */
function chooseNaming(inputs: Input[], {config}: InputOptions): ChosenNaming {
	const namesOf = ({model}: Input): string[] => model.tensors.map(({name}) => name);
	if (config !== undefined) {
		const isStateDict = inputs.some(({checkpoint, isFromFiles}) => !isFromFiles && realPath(checkpoint.path) === realPath(config));
		const {names, warnings} = isStateDict ? {names: undefined, warnings: []} : readBaseNames(config);
		return {naming: names ? {kind: 'base', names} : {kind: 'default'}, warnings};
	}

	const saved = inputs.find(({isSavedModel}) => isSavedModel);
	if (!saved) {
		return defaultNaming;
	}

	const names = new Set(namesOf(saved));
	const areAlike = inputs.every(input => input.isFromFiles && namesOf(input).every(name => names.has(name)));
	return {naming: areAlike ? {kind: 'source'} : {kind: 'base', names: [...names]}, warnings: []};
}

function equalityTest({dryRun}: InputOptions, control: Control): EqualityTest {
	return async pairs => {
		if (dryRun === true || pairs.length === 0) {
			return pairs.map(() => true);
		}

		// The tensor that is kept has its checksums checked as it is written, and bytes equal to its own need no check.
		const comparisons = await compareTensors(pairs, control, {phase: 'confirm tie', verify: false});
		return comparisons.map(({isEqual}) => isEqual);
	};
}
