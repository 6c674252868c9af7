import {UserError} from '../../core/errors.js';
import {type Output, type Plan, copiedOutput} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeFile} from '../../storage/files.js';

/** What an operation is going to write, before the destination has been checked. */
export type Conversion = {
	plan: Plan;
	/** `directory` replaces DST, `file` is DST, and `files` are added to DST. */
	shape: 'directory' | 'file' | 'files';
	inputs: OpenCheckpoint[];
	tensors: number;
	warnings: string[];
	/** Keys that the operation adds to the JSON result. */
	details: Record<string, unknown>;
	/** What it adds to the result for people. */
	lines?: string[];
};

export function copiedSideFile({name, path}: {name: string; path: string; role?: string}): Output {
	const file = describeFile(path);
	if (!file) {
		throw new UserError('not-found', `${path} was removed while the checkpoint was being read.`, {path});
	}

	return copiedOutput(name, file);
}
