// Whose names the result gets. All inputs get the same, so that their tensors can be paired.
import {DamageError} from '../../core/errors.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {standardEntry} from '../../formats/hf/files.js';
import type {Model} from '../model.js';
import {namesOf} from '../transformers/names.js';
import type {Naming} from '../transformers/saving.js';
import {isDirectory, namesIn, realPath} from '../../storage/files.js';
import {dirname, join} from '../../storage/location.js';
import {openCheckpoint} from '../../saves/open.js';

export type ModelInput = {
	checkpoint: OpenCheckpoint;
	model: Model;
	/** Whether its names are those of saved files, and not of a state dict. In some families the two look alike. */
	isFromFiles: boolean;
	/** Whether it is a model directory as save_pretrained writes one: safetensors, with a config of its own. */
	isSavedModel: boolean;
};

export type ChosenNaming = {naming: Naming; warnings: string[]};

export const defaultNaming: ChosenNaming = {naming: {kind: 'default'}, warnings: []};

// The rules know a weight that compressed-tensors has packed only by its plain name.
const baseNaming = (names: string[]): ChosenNaming =>
	({naming: {kind: 'base', names: names.map(name => name.replace(/\.weight_packed$/, '.weight'))}, warnings: []});

/** `configSource` is the `config` option. */
export function chooseNaming(inputs: ModelInput[], configSource: string | undefined): ChosenNaming {
	const mergedInto = inputs[0]!.model.base;
	if (mergedInto) {
		return baseNaming(namesOf(mergedInto.weights));
	}

	if (configSource !== undefined) {
		// A state dict that lies beside its config is not its own base.
		const isBesideInput = inputs.some(input => !input.isFromFiles && hasFileIn(input.checkpoint, configSource));
		return isBesideInput ? defaultNaming : namingOfBase(configSource);
	}

	const saved = inputs.find(({isSavedModel}) => isSavedModel);
	if (!saved) {
		return defaultNaming;
	}

	const names = new Set(namesOf(saved.model.tensors));
	const areAlike = inputs.every(({isFromFiles, model}) =>
		isFromFiles && model.tensors.every(({name}) => names.has(name)));
	return areAlike ? {naming: {kind: 'source'}, warnings: []} : baseNaming([...names]);
}

function hasFileIn({fileTable: {files: [first]}}: OpenCheckpoint, directory: string): boolean {
	return first !== undefined && realPath(dirname(first.path)) === realPath(directory);
}

/** By the base's index or weights, if the directory has either. The index alone is enough. */
function namingOfBase(directory: string): ChosenNaming {
	const entry = isDirectory(directory) ? standardEntry(namesIn(directory)) : undefined;
	if (entry === undefined || !/^(?:pytorch_)?model[.-]/.test(entry)) {
		return defaultNaming;
	}

	const file = join(directory, entry);
	try {
		const names = entry.endsWith('.json')
			? Object.keys(asRecord(asRecord(readJson(file))['weight_map']))
			: namesOf(openCheckpoint(file).weights);
		return names.length > 0 ? baseNaming(names) : defaultNaming;
	} catch (error) {
		if (error instanceof DamageError) {
			const warning = `The names of the base in ${directory} are not followed, since ${error.message}`;
			return {...defaultNaming, warnings: [warning]};
		}

		throw error;
	}
}
