// The files in a DeepSpeed tag directory, such as `global_step100`.
import {readText} from '../codecs/json.js';
import type {Value} from '../codecs/pickle/values.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {compareNaturally} from '../../core/text.js';
import type {RankFile} from '../reading/builder.js';

/** The groups are the `bf16_` prefix, the data-parallel rank and the model-parallel rank. */
export const optimizerFile = /^((?:bf16_)?)zero_pp_rank_(\d+)_?mp_rank_(\d+)_optim_states\.pt$/;

/** Under stage 3 each data-parallel rank has a model file, and the first group is that rank. */
export const modelFile = /^(?:zero_pp_rank_(\d+)_)?mp_rank_(\d+)_model_states\.pt$/;

/** The groups are the layer's index and, under tensor parallelism, the rank. */
export const layerFile = /^layer_(\d+)(-model_\d+)?-model_states\.pt$/;

export const stateFile = /_(?:model|optim)_states\.pt$|-model_states\.pt$/;

export const sharedModelName = 'mp_rank_00_model_states.pt';
export const rankModelName = (rank: number): string => `zero_pp_rank_${rank}_mp_rank_00_model_states.pt`;

/** A tag directory, with the first of its model files unpickled. */
export type Tag = {directory: string; names: string[]; modelFile: RankFile; model: Value};

export const hasModelFilePerRank = (tag: Tag): boolean => path.basename(tag.modelFile.path).startsWith('zero_pp_rank_');

export const holdsStateFiles = (names: string[]): boolean => names.some(name => stateFile.test(name));

/** The name of the tag directory that the Trainer or accelerate puts inside a save, beside its own files. */
export function nestedTag(names: string[], directory: string): string | undefined {
	const isTrainerSave = names.includes('trainer_state.json')
		|| names.includes('random_states_0.pkl')
		|| /^(?:tmp-)?checkpoint[-_]\d+$/.test(path.basename(directory));
	if (!isTrainerSave) {
		return undefined;
	}

	const isTag = (child: string): boolean => isDirectory(child) && holdsStateFiles(listDirectory(child));
	const tags = names
		.filter(name => /^(?:global_step\d+|pytorch_model)$/.test(name) && isTag(path.join(directory, name)));
	const hasChoice = tags.length > 1 && names.includes('latest');
	const latest = hasChoice ? readText(path.join(directory, 'latest')).trim() : undefined;
	return tags.find(tag => tag === latest) ?? tags.toSorted(compareNaturally).at(-1);
}
