import path from 'node:path';
import {readText} from '../../codecs/json.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import {compareNaturally} from '../../text/format.js';

export const optimizerFile = /^((?:bf16_)?)zero_pp_rank_(\d+)_?mp_rank_(\d+)_optim_states\.pt$/;
export const modelFile = /^(?:zero_pp_rank_(\d+)_)?mp_rank_(\d+)_model_states\.pt$/;
export const anyFile = /_(?:model|optim)_states\.pt$|-model_states\.pt$/;

export const holdsStates = (names: string[]): boolean => names.some(name => anyFile.test(name));

/** The tag directory that the Trainer nests in a `checkpoint-N`, beside its own files. */
export function nestedTag(names: string[], directory: string): string | undefined {
	const isTrainers = names.includes('trainer_state.json') || /^(?:tmp-)?checkpoint[-_]\d+$/.test(path.basename(directory));
	const tags = (isTrainers ? names : []).filter(name => /^(?:global_step\d+|pytorch_model)$/.test(name) && isDirectory(path.join(directory, name)))
		.filter(name => holdsStates(listDirectory(path.join(directory, name))));
	const named = tags.length > 1 && names.includes('latest') ? readText(path.join(directory, 'latest')).trim() : undefined;
	return tags.find(tag => tag === named) ?? tags.toSorted(compareNaturally).at(-1);
}

/** The kind of parallelism, beyond ZeRO, that the files' names give away. */
export function parallelismIn(names: string[]): string | undefined {
	if (names.some(name => /(?:^|_)expert_\d+_|^expp_rank_/.test(name))) {
		return 'expert-parallel';
	}

	if (names.some(name => /^layer_\d+-.*model_states\.pt$/.test(name))) {
		return 'pipeline-parallel';
	}

	return names.some(name => anyFile.test(name) && Number(/mp_rank_(\d+)/.exec(name)?.[1] ?? 0) > 0) ? 'model-parallel' : undefined;
}
