import {UserError} from '../checkpoint/errors.js';
import type {SideFile} from '../checkpoint/model.js';
import {describeFile} from '../storage/files.js';
import {type Output, type Plan, copiedOutput} from '../engine/plan.js';
import type {OpenCheckpoint} from '../formats/format.js';

/** What a writer is going to do, before anything is known of the destination. */
export type Conversion = {
	plan: Plan;
	/** `directory` replaces DST, `file` is DST, and `files` are added to DST. */
	shape: 'directory' | 'file' | 'files';
	inputs: OpenCheckpoint[];
	tensors: number;
	warnings: string[];
	/** Keys that the operation adds to the JSON result. */
	details: Record<string, unknown>;
};

export function copiedSideFile({name, path}: SideFile): Output {
	const file = describeFile(path);
	if (!file) {
		throw new UserError('uncoded', `${path} was removed while the checkpoint was being read.`);
	}

	return copiedOutput(name, file);
}
