// What verify, inspect and reshard all say of a checkpoint. It does not import the engine, so that inspect starts fast.
import {DamageError} from '../../core/errors.js';
import {isDirectory} from '../../storage/files.js';
import {dirname} from '../../storage/location.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {readConfig} from '../../formats/hf/config.js';
import {modelWarnings} from '../weight-warnings.js';

/** What is odd about a checkpoint's weights, given its config. */
export function checkpointWarnings({weights, sideFiles, problems, unconvertible}: OpenCheckpoint): string[] {
	const limit = `Not all of its values can be scanned or converted: ${unconvertible}.`;
	const limits = unconvertible === undefined ? [] : [limit];
	try {
		return problems.length > 0 ? limits : [...limits, ...modelWarnings(weights, readConfig(sideFiles))];
	} catch (error) {
		if (error instanceof DamageError) {
			return [...limits, error.message];
		}

		throw error;
	}
}

/** The directory that the names of a checkpoint's files are relative to. */
export function baseDirectoryOf({root, path}: Pick<OpenCheckpoint, 'root' | 'path'>): string {
	return root ?? (isDirectory(path) ? path : dirname(path));
}
