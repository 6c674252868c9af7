// What Megatron keeps beside the DCP files of a torch_dist checkpoint.
import {asRecord, readJson} from '../../../formats/codecs/json.js';
import {isFile} from '../../../storage/files.js';
import {join} from '../../../storage/location.js';
import type {OpenCheckpoint} from '../../../formats/format.js';

export const backendsFile = 'metadata.json';
export const runConfigFile = 'run_config.yaml';
export const trackerFile = 'latest_checkpointed_iteration.txt';

/** The state that all ranks share is a file up to 0.18, and from 0.19 an entry of the DCP. */
export const commonStateFile = 'common.pt';
export const commonStateKey = 'common_state/shard_0_1';

/** The names that Megatron gives one checkpoint, as opposed to the directory that `--load` names. */
export const isIterationName = (name: string): boolean => /^(?:release|iter_\d{7,})$/.test(name);

/**
False for Megatron's other DCP formats, whose tensors are laid out as they are in memory.
Weights in another format, such as a raw export, are taken to come from torch_dist.
*/
export function hasMegatronLayout({format, path}: OpenCheckpoint): boolean {
	const file = join(path, backendsFile);
	return format !== 'dcp' || (isFile(file) && asRecord(readJson(file))['sharded_backend'] === 'torch_dist');
}
