// An output may hold files of unknown purpose that ckptop copied from the input. A list of them in the output tells
// them from files that somebody put there later, which overwriting the output must not delete.
import {unlessDamaged} from '../../core/errors.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {statOf} from '../../storage/files.js';
import {join} from '../../storage/location.js';

export const carriedRecordName = '.ckptop-carried.json';

/** A file of an inventory, or a checkpoint's side file. `name` is the one that it gets in the output. */
type CopiedFile = {name: string; path: string; role: string};

/** The list to write beside `files`, or undefined if each of them has a role without it. */
export function carriedRecord(files: CopiedFile[]): {name: string; text: string} | undefined {
	const unknown = files.filter(({role}) => role === 'stranger' || role === 'carried' || role === 'other');
	if (unknown.length === 0) {
		return undefined;
	}

	const sizes = Object.fromEntries(unknown.map(({name, path}) => [name, statOf(path)?.size]));
	return {name: carriedRecordName, text: `${JSON.stringify({version: 1, bytes: sizes}, undefined, 2)}\n`};
}

/** The size of each file that was carried into a directory, by relative name. */
export function readCarriedSizes(directory: string): Map<string, unknown> {
	const record = asRecord(unlessDamaged(() => readJson(join(directory, carriedRecordName))));
	return new Map(Object.entries(asRecord(record['bytes'])));
}
