// Gives all the portions that read a checked region to one task, so that the region is hashed as it is read.
import {offsetOf} from '../core/box.js';
import {getOrInsert} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {type FileTable, regionAt} from '../core/file-table.js';
import {createNumberList, numberAt, pushNumber, setNumber} from '../core/number-list.js';
import {anyPieceAt} from '../core/pieces.js';
import {type SortedByKey, groupAt, groupCount, sortByKey} from './counting-sort.js';
import {type Actions, PortionList} from './portion-list.js';
import {type Portion, portionsOf, readsOf, storedTensorOf} from './portions.js';
import type {RegionKey, RegionReads} from './region-reads.js';

/** Lists of portions, each for one worker to do in order. A list is made only when it is asked for. */
export type PortionGroups = {length: number; at: (group: number) => Portion[]};

// A group this small never keeps other workers waiting for long.
const smallGroupBytes = 2 ** 26;

/** Groups are numbers. Each checked region begins one, and some are merged later. */
class Groups {
	checkedBytes = 0;
	/** For each group, the length of its regions. */
	readonly regionBytes = createNumberList();
	/** For each region, its group counted from 1. */
	private readonly byRegion = new Map<FileTable, Uint32Array>();
	private readonly mergedInto = new Map<number, number>();

	add(regionBytes = 0): number {
		this.checkedBytes += regionBytes;
		pushNumber(this.regionBytes, regionBytes);
		return this.regionBytes.length - 1;
	}

	bytesOf(group: number): number {
		return numberAt(this.regionBytes, group);
	}

	ofRegion({fileTable, index}: RegionKey): number {
		const groups = getOrInsert(this.byRegion, fileTable, () => new Uint32Array(fileTable.regionCount));
		groups[index] ||= this.add(regionAt(fileTable, index).length) + 1;
		return groups[index] - 1;
	}

	afterMerges(group: number): number {
		const larger = this.mergedInto.get(group);
		return larger === undefined ? group : this.afterMerges(larger);
	}

	merge(groups: number[]): number {
		const [largest, ...others] = groups.toSorted((a, b) => this.bytesOf(b) - this.bytesOf(a));
		for (const other of others) {
			this.mergedInto.set(other, largest!);
			setNumber(this.regionBytes, largest!, this.bytesOf(largest!) + this.bytesOf(other));
		}

		return largest!;
	}
}

export function groupByRegion(actions: Actions, reads: RegionReads, workers: number): PortionGroups {
	const groups = new Groups();
	const portions = new PortionList(actions);
	const groupOfRow = createNumberList();
	const spanning: Array<{row: number; sources: number[]}> = [];
	for (let number = 0; number < actions.length; number++) {
		const action = actions.at(number)!;
		for (const portion of portionsOf(action)) {
			const regions = regionsOf(portion);
			if (action.kind === 'scan' && !reads.owns(regions[0]!)) {
				continue;
			}

			const sources = regions.filter(key => reads.isChecked(key)).map(key => groups.ofRegion(key));
			const row = portions.add(portion, action, number);
			pushNumber(groupOfRow, sources[0] ?? groups.add());
			if (sources.some(group => group !== sources[0])) {
				spanning.push({row, sources});
			}
		}
	}

	// A portion that reads several regions joins their groups, unless that would leave most of the job to one worker.
	// It then runs by itself, and each region that it shares is checked in a separate pass.
	const mostBytes = Math.max(smallGroupBytes, groups.checkedBytes / workers / 2);
	for (const {row, sources} of spanning) {
		const joined = [...new Set(sources.map(group => groups.afterMerges(group)))];
		const fits = joined.reduce((sum, group) => sum + groups.bytesOf(group), 0) <= mostBytes;
		setNumber(groupOfRow, row, fits ? groups.merge(joined) : groups.add());
	}

	for (let row = 0; row < groupOfRow.length; row++) {
		setNumber(groupOfRow, row, groups.afterMerges(numberAt(groupOfRow, row)));
	}

	return listGroups(portions, sortByKey(groupOfRow, groups.regionBytes.length), reads);
}

function listGroups(portions: PortionList, byGroup: SortedByKey, reads: RegionReads): PortionGroups {
	const length = groupCount(byGroup);
	for (let group = 0; group < length; group++) {
		const rows = groupAt(byGroup, group);
		if (rows.length > 1) {
			rows.set(inSourceOrder([...rows], portions, reads));
		}
	}

	return {length, at: group => [...groupAt(byGroup, group)].map(row => portions.at(row))};
}

function regionsOf(portion: Portion): RegionKey[] {
	if (portion.piece === undefined) {
		return readsOf(portion).map(({tensor, piece}) => ({fileTable: tensor.fileTable, index: piece.region}));
	}

	const tensor = storedTensorOf(portion);
	return [{fileTable: tensor.fileTable, index: anyPieceAt(tensor, portion.piece).region}];
}

// A hash only moves forward, so reading out of order would read the skipped bytes twice.
function inSourceOrder(rows: number[], portions: PortionList, reads: RegionReads): number[] {
	return rows
		.map(row => ({row, first: firstByteOf(portions.at(row), reads)}))
		.toSorted(({first: a}, {first: b}) => (a.region - b.region) || (a.offset - b.offset))
		.map(({row}) => row);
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
