// What identifies a save's weights, whatever the save and its run are called. It stays the same through a rename, a
// move, a hard link or a copy that keeps times, and changes when the trainer writes the weights again.
import {withByteSource} from '../../storage/byte-source.js';
import {basename} from '../../storage/location.js';
import {digestOf} from '../../saves/file-summary.js';
import type {Inventory} from '../../saves/inventory.js';
import {parseSaveName} from '../../saves/names.js';

/**
`CONTENTS-TIMES-NUMBER`: a digest of the weights files' sizes and of a sample of their bytes, a digest of their mtimes,
and the number in the save's name. A sample may miss every weight that trains, so it never identifies a save alone.
*/
export type SaveIdentity = string;

const sampleBytes = 4096;
const noNumber = 'none';

export function identify({path, files}: Inventory): SaveIdentity {
	const weights = files.filter(({role}) => role === 'weights').toSorted((a, b) => a.name < b.name ? -1 : 1);
	const [largest] = weights.toSorted((a, b) => b.size - a.size);
	const sample = largest && withByteSource(largest, source => {
		const length = Math.min(sampleBytes, source.size);
		return source.read(Math.floor((source.size - length) * 2 / 3), length).toString('base64');
	});
	const contents = digestOf([...weights.map(({size}) => String(size)), sample ?? '']);
	return identityFrom(contents, digestOf(weights.map(({modifiedAt}) => String(modifiedAt))), basename(path));
}

export function identityFrom(contents: string, times: string, name: string): SaveIdentity {
	return [contents.slice(0, 24), times.slice(0, 12), parseSaveName(name).number ?? noNumber].join('-');
}

export const contentsKeyOf = (identity: SaveIdentity): string => identity.split('-')[0]!;

/** `same` weights, or ones that are `alike` but for their times, as after `cp -r`, an upload or `touch`. */
export function compareIdentities(a: SaveIdentity, b: SaveIdentity): 'same' | 'alike' | 'different' {
	const [[contents, times, number], other] = [a.split('-'), b.split('-')];
	if (contents !== other[0]) {
		return 'different';
	}

	// A save that is renamed to `best` loses its number.
	if (times === other[1] && (number === other[2] || number === noNumber || other[2] === noNumber)) {
		return 'same';
	}

	return number === other[2] ? 'alike' : 'different';
}
