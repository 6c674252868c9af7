import {type NumberList, createNumberList, numberAt, pushNumber} from '../core/number-list.js';

/** The indices that share a key lie side by side and in order in `indices`, from one of `starts` to the next. */
export type SortedByKey = {indices: Uint32Array; starts: NumberList};

/**
Sorts the indices of `keys`, which are all below `keyCount`. A sort with a comparator would make two copies of the list
on the heap, each twice its size, and there may be a key for each of a million pieces.
*/
export function sortByKey(keys: NumberList, keyCount: number): SortedByKey {
	const next = new Uint32Array(keyCount + 1);
	for (let index = 0; index < keys.length; index++) {
		next[numberAt(keys, index) + 1]!++;
	}

	const starts = createNumberList();
	pushNumber(starts, 0);
	for (let key = 1; key <= keyCount; key++) {
		next[key]! += next[key - 1]!;
		if (next[key] !== next[key - 1]) {
			pushNumber(starts, next[key]!);
		}
	}

	const indices = new Uint32Array(keys.length);
	for (let index = 0; index < keys.length; index++) {
		indices[next[numberAt(keys, index)]!++] = index;
	}

	return {indices, starts};
}

/** How many different keys there were. */
export const groupCount = ({starts}: SortedByKey): number => starts.length - 1;

/** A view of the indices that share one key. */
export const groupAt = ({indices, starts}: SortedByKey, group: number): Uint32Array =>
	indices.subarray(numberAt(starts, group), numberAt(starts, group + 1));
