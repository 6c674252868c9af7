// A save alone cannot show that a whole part of it is gone, such as a critic or a scheduler. Its neighbours can.
import {UserError} from '../core/errors.js';
import {namesIn} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import {type Inventory, takeInventory} from './inventory.js';
import {groupSaveFiles, parseSaveName} from './names.js';

const neighbourCount = 3;

/** The saves of the same series that are nearest in number. Those that cannot be read are left out. */
export function neighboursOf(save: string): Inventory[] {
	const {series, number = 0} = parseSaveName(basename(save));
	const names = series === undefined ? [] : namesIn(dirname(save));
	const groups = groupSaveFiles(names);
	const nearest = names.filter(name => name !== basename(save)).map(name => ({name, ...parseSaveName(name)}))
		.filter(other => other.series === series && other.kind !== 'staging')
		.toSorted((a, b) => Math.abs(a.number! - number) - Math.abs(b.number! - number))
		.slice(0, neighbourCount);

	return nearest.flatMap(({name}) => {
		try {
			return takeInventory(join(dirname(save), name), groups.get(name) ?? []) ?? [];
		} catch (error) {
			if (error instanceof UserError) {
				return [];
			}

			throw error;
		}
	});
}
