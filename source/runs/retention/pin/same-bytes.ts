import type {Control} from '../../../engine/control.js';
import {describeFile, realPath, statOf} from '../../../storage/files.js';
import {digestFiles} from './digests.js';

export type FilePair = {copy: string; original: string};

/** Whether each original is a file of its own with the same bytes as its copy, so that the copy could be spared. */
export async function haveSameBytes(pairs: FilePair[], control: Control): Promise<boolean> {
	const toRead = [];
	for (const {copy, original} of pairs) {
		const [copyStats, originalStats] = [statOf(copy), statOf(original)];
		if (copyStats?.kind !== 'file' || originalStats?.kind !== 'file' || copyStats.size !== originalStats.size) {
			return false;
		}

		if (copyStats.identity !== originalStats.identity) {
			toRead.push(describeFile(copy)!, describeFile(original)!);
		} else if (realPath(copy) === realPath(original) || (copyStats.disk?.hardLinks ?? 1) < 2) {
			// The original is only another way to the copy, through a symbolic link or a mount.
			return false;
		}
	}

	const digests = await digestFiles(toRead, control);
	return digests.every((digest, index) => index % 2 === 0 || digest === digests[index - 1]);
}
