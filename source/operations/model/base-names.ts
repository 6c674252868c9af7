import {DamageError} from '../../checkpoint/errors.js';
import {asRecord, readJson} from '../../codecs/json.js';
import {standardEntry} from '../../formats/hf/files.js';
import {isDirectory, namesIn} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {openCheckpoint} from '../../trainers/open.js';

/** The names in a base model's index or weights, if the directory has either. The index alone is enough. */
export function readBaseNames(directory: string): {names?: string[]; warnings: string[]} {
	const entry = isDirectory(directory) ? standardEntry(namesIn(directory)) : undefined;
	if (entry === undefined || !/^(?:pytorch_)?model[.-]/.test(entry)) {
		return {warnings: []};
	}

	const file = join(directory, entry);
	try {
		const names = entry.endsWith('.json')
			? Object.keys(asRecord(asRecord(readJson(file))['weight_map']))
			: openCheckpoint(file).weights.map(({name}) => name);
		return {names: names.length > 0 ? names : undefined, warnings: []};
	} catch (error) {
		if (error instanceof DamageError) {
			return {warnings: [`The names of the base in ${directory} are not followed, since ${error.message}`]};
		}

		throw error;
	}
}
