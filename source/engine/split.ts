import {getOrInsert} from '../core/collections.js';
import {type FileTable, regionAt} from '../core/file-table.js';
import {anyPieceAt, piecesIn} from '../core/pieces.js';
import {inputsOf} from './operands.js';
import {type Output, type Owners, type Plan, isManifest, outputBytes} from './plan.js';
import type {RegionKey} from './region-reads.js';

export type PlanPart = {
	/** Indices into the plan's outputs. */
	outputs: number[];
	/** What it writes or, if the plan writes nothing, what it reads. */
	bytes: number;
};

/** A plan's work in parts that run independently. Manifests belong to none, since they are written after them all. */
export type Split = {parts: PlanPart[]; owners: Owners};

type Sized<Content> = {content: Content; bytes: number};

/** A region with a checksum, and the numbers of the parts that read it. */
type Check = RegionKey & {bytes: number; readers: number[]};

/** Makes at most `count` parts, and fewer if the rest would have next to nothing to do. */
export function splitPlan(plan: Plan, count: number): Split {
	return plan.outputs.length > 0 ? splitWriting(plan, count) : splitScanning(plan.checkedWhole, count);
}

export const defaultParts = 8;

/** A part writes whole files, so one file of 50GB would leave the others idle. */
export const mostBytesPerFileInParts = 5e9;

// Below this, the time that a part takes to start outweighs any imbalance.
const leastBytesPerFileInParts = 1e8;
const toleratedImbalance = 1.08;

/**
The largest limit on a file's size that gives `count` parts nearly equal shares, or else the one that comes closest.
`sizesUnder` says how large the files would be under a limit.
*/
export function balancedFileLimit(sizesUnder: (limit: number) => number[], count = defaultParts): number {
	let best = {limit: mostBytesPerFileInParts, largestShare: Infinity};
	for (let limit = mostBytesPerFileInParts; limit >= leastBytesPerFileInParts; limit = Math.floor(limit * 0.95)) {
		const files = sizesUnder(limit).map((bytes, index) => ({content: index, bytes}));
		const shares = balance(files, count).map(part => part.bytes);
		const most = Math.max(...shares);
		if (shares.length === count && most <= toleratedImbalance * Math.min(...shares)) {
			return limit;
		}

		// Where one tensor is more than a fair share, smaller files no longer shorten the job.
		if (most * toleratedImbalance < best.largestShare) {
			best = {limit, largestShare: most};
		}
	}

	return best.limit;
}

/** What one part does, as a plan of its own. */
export function shareOf(plan: Plan, {parts, owners}: Split, part: number): Plan {
	const outputs = parts[part]!.outputs.map(index => plan.outputs[index]!);
	return {...plan, outputs, checkedWhole: [], share: {part, owners}};
}

function splitWriting(plan: Plan, count: number): Split {
	const files = plan.outputs
		.map((output, index) => ({content: index, bytes: outputBytes(output)}))
		.filter(({content}) => !isManifest(plan.outputs[content]!));
	const parts = balance(files, count).map(({content, bytes}) => ({outputs: content, bytes}));
	const owners: Owners = new Map();
	if (!plan.verify) {
		return {parts, owners};
	}

	// A region's sole reader checks it for free. Any other check costs a pass, and goes to the least busy reader,
	// or to the least busy part if none reads it.
	const loads = parts.map(part => part.bytes);
	for (const check of checksOf(plan, parts).toSorted((a, b) => b.bytes - a.bytes)) {
		const owner = leastLoaded(loads, check.readers.length > 0 ? check.readers : loads.keys());
		loads[owner]! += check.readers.length === 1 ? 0 : check.bytes;
		setOwner(owners, check, owner);
	}

	return {parts, owners};
}

/** Every check that the whole plan makes. */
function checksOf(plan: Plan, parts: PlanPart[]): Check[] {
	const readersByTable = new Map<FileTable, Map<number, number[]>>();
	const readersOf = ({fileTable, index}: RegionKey): number[] => {
		const byRegion = getOrInsert(readersByTable, fileTable, () => new Map<number, number[]>());
		return getOrInsert(byRegion, index, () => []);
	};

	for (const key of plan.checkedWhole.flatMap(fileTable => regionsOf(fileTable))) {
		readersOf(key);
	}

	for (const [part, {outputs}] of parts.entries()) {
		for (const key of outputs.flatMap(output => regionsReadBy(plan.outputs[output]!))) {
			const readers = readersOf(key);
			if (readers.at(-1) !== part) {
				readers.push(part);
			}
		}
	}

	return [...readersByTable].flatMap(([fileTable, byRegion]) => [...byRegion].flatMap(([index, readers]) => {
		const {kind, length} = regionAt(fileTable, index);
		return kind === 'plain' ? [] : [{fileTable, index, readers, bytes: length}];
	}));
}

function regionsOf(fileTable: FileTable): RegionKey[] {
	return Array.from({length: fileTable.regionCount}, (_, index) => ({fileTable, index}));
}

function regionsReadBy({segments}: Output): RegionKey[] {
	const inputs = segments.flatMap(segment => segment.kind === 'bytes' ? [] : inputsOf(segment.tensor, segment.box));
	return inputs.flatMap(({tensor, box}) =>
		piecesIn(tensor, box).map(piece => ({fileTable: tensor.fileTable, index: anyPieceAt(tensor, piece).region})));
}

const runsPerPart = 32;

// By region and not by tensor, since a tensor lies in every rank's file and a checksum may cover a whole file.
function splitScanning(fileTables: FileTable[], count: number): Split {
	const regions = fileTables.flatMap(fileTable => regionsOf(fileTable)
		.map(key => ({...key, ...regionAt(fileTable, key.index)}))
		.toSorted((a, b) => (a.file - b.file) || (a.offset - b.offset)));
	const runBytes = regions.reduce((sum, {length}) => sum + length, 0) / count / runsPerPart;

	// Neighbouring regions stay together, so that reads are long.
	const runs: Array<Sized<RegionKey[]>> = [];
	for (const region of regions) {
		if ((runs.at(-1)?.bytes ?? Infinity) + region.length > runBytes) {
			runs.push({content: [], bytes: 0});
		}

		runs.at(-1)!.content.push(region);
		runs.at(-1)!.bytes += region.length;
	}

	const groups = balance(runs, count);
	const owners: Owners = new Map();
	for (const [part, {content}] of groups.entries()) {
		for (const key of content.flat()) {
			setOwner(owners, key, part);
		}
	}

	return {parts: groups.map(({bytes}) => ({outputs: [], bytes})), owners};
}

/** Adds each item, largest first, to the smallest group. No two groups then differ by more than one item. */
function balance<Content>(items: Array<Sized<Content>>, mostGroups: number): Array<Sized<Content[]>> {
	// A config or a tokenizer is not worth a part of its own, so small items count as fractions.
	const leastBytes = items.reduce((sum, {bytes}) => sum + bytes, 0) / mostGroups / 10;
	const usefulGroups = items.reduce((sum, {bytes}) => sum + (bytes >= leastBytes ? 1 : bytes / leastBytes), 0);
	const loads = Array.from({length: Math.max(1, Math.min(mostGroups, Math.floor(usefulGroups)))}, () => 0);
	const groups = loads.map((): Content[] => []);
	for (const {content, bytes} of items.toSorted((a, b) => b.bytes - a.bytes)) {
		const group = leastLoaded(loads, loads.keys());
		groups[group]!.push(content);
		loads[group]! += bytes;
	}

	return groups.map((content, group) => ({content, bytes: loads[group]!}));
}

function leastLoaded(loads: number[], candidates: Iterable<number>): number {
	let best: number | undefined;
	for (const candidate of candidates) {
		if (best === undefined || loads[candidate]! < loads[best]!) {
			best = candidate;
		}
	}

	return best!;
}

function setOwner(owners: Owners, {fileTable, index}: RegionKey, part: number): void {
	getOrInsert(owners, fileTable, () => new Int32Array(fileTable.regionCount).fill(-1))[index] = part;
}
