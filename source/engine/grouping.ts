// Gives all the portions that read a checked region to one task, so that the region is hashed as it is read.
import {offsetOf} from '../core/box.js';
import {getOrInsert} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {regionAt} from '../core/file-table.js';
import {anyPieceAt} from '../core/pieces.js';
import {type PlanAction, type Portion, portionsOf, readsOf, storedTensorOf} from './portions.js';
import type {RegionKey, RegionReads} from './region-reads.js';

/** `regionBytes` is the length of the group's regions. After a merge, `mergedInto` leads to the portions. */
type Group = {portions: Portion[]; regionBytes: number; mergedInto?: Group};

// A group this small never keeps other workers waiting for long.
const smallGroupBytes = 2 ** 26;

/** Lists of portions, each for one worker to do in order. */
export function groupByRegion(actions: PlanAction[], reads: RegionReads, workers: number): Portion[][] {
	const groups: Group[] = [];
	const byRegion = new Map<number, Group>();
	let checkedBytes = 0;

	const addGroup = (portions: Portion[], regionBytes: number): Group => {
		groups.push({portions, regionBytes});
		checkedBytes += regionBytes;
		return groups.at(-1)!;
	};

	const groupOf = (key: RegionKey): Group =>
		getOrInsert(byRegion, reads.idOf(key), () => addGroup([], regionAt(key.fileTable, key.index).length));

	const spanning: Array<{portion: Portion; sources: Group[]}> = [];
	for (const action of actions) {
		for (const portion of portionsOf(action)) {
			const regions = regionsOf(portion);
			if (action.kind === 'scan' && !reads.owns(regions[0]!)) {
				continue;
			}

			const sources = regions.filter(key => reads.isChecked(key)).map(key => groupOf(key));
			if (sources.length === 0) {
				addGroup([portion], 0);
			} else if (sources.every(group => group === sources[0])) {
				sources[0]!.portions.push(portion);
			} else {
				spanning.push({portion, sources});
			}
		}
	}

	// A portion that reads several regions joins their groups, unless that would leave most of the job to one worker.
	// It then runs by itself, and each region that it shares is checked in a separate pass.
	const mostBytes = Math.max(smallGroupBytes, checkedBytes / workers / 2);
	for (const {portion, sources} of spanning) {
		const joined = [...new Set(sources.map(group => afterMerges(group)))];
		const fits = joined.reduce((sum, group) => sum + group.regionBytes, 0) <= mostBytes;
		(fits ? merge(joined) : addGroup([], 0)).portions.push(portion);
	}

	return groups
		.filter(group => !group.mergedInto && group.portions.length > 0)
		.map(({portions}) => portions.length > 1 ? inSourceOrder(portions, reads) : portions);
}

function regionsOf(portion: Portion): RegionKey[] {
	if (portion.piece === undefined) {
		return readsOf(portion).map(({tensor, piece}) => ({fileTable: tensor.fileTable, index: piece.region}));
	}

	const tensor = storedTensorOf(portion);
	return [{fileTable: tensor.fileTable, index: anyPieceAt(tensor, portion.piece).region}];
}

function afterMerges(group: Group): Group {
	return group.mergedInto ? afterMerges(group.mergedInto) : group;
}

function merge(groups: Group[]): Group {
	const [largest, ...others] = groups.toSorted((a, b) => b.regionBytes - a.regionBytes) as [Group, ...Group[]];
	for (const other of others) {
		other.mergedInto = largest;
		largest.regionBytes += other.regionBytes;
		for (const portion of other.portions) {
			largest.portions.push(portion);
		}
	}

	return largest;
}

// A hash only moves forward, so reading out of order would read the skipped bytes twice.
function inSourceOrder(portions: Portion[], reads: RegionReads): Portion[] {
	return portions
		.map(portion => ({portion, ...firstByteOf(portion, reads)}))
		.toSorted((a, b) => (a.region - b.region) || (a.offset - b.offset))
		.map(({portion}) => portion);
}

/** The region and the offset in it at which a portion starts to read. */
function firstByteOf(portion: Portion, reads: RegionReads): {region: number; offset: number} {
	const [first] = readsOf(portion);
	if (!first) {
		return {region: 0, offset: 0};
	}

	const {tensor, piece, start} = first;
	const skippedBytes = offsetOf(start, piece.start, piece.strides) * widthOf(tensor.storedAs ?? tensor.dtype);
	const region = reads.idOf({fileTable: tensor.fileTable, index: piece.region});
	return {region, offset: piece.offset + skippedBytes};
}
