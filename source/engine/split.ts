import {pieceAt, piecesIn} from '../checkpoint/pieces.js';
import {type FileTable, regionAt} from '../checkpoint/file-table.js';
import type {RegionKey} from './ledger.js';
import {
	type Output, type Owners, type Plan, isManifest, outputBytes,
} from './plan.js';

export type Part = {
	/** Indices into the plan's outputs. */
	outputs: number[];
	/** What it writes or, if the plan writes nothing, what it reads. */
	bytes: number;
};

/** A plan's work dealt out to parts that need not know of each other. Manifests belong to none: they are written after them all. */
export type Split = {parts: Part[]; owners: Owners};

type Unit<Content> = {content: Content; bytes: number};

/** Makes at most `count` parts, and fewer if the rest would have next to nothing to do. */
export function splitPlan(plan: Plan, count: number): Split {
	return plan.outputs.length > 0 ? splitWriting(plan, count) : splitScanning(plan.checkedWhole, count);
}

/** What one part does, as a plan of its own. */
export function shareOf(plan: Plan, {parts, owners}: Split, part: number): Plan {
	return {
		...plan, outputs: parts[part]!.outputs.map(index => plan.outputs[index]!), checkedWhole: [], share: {part, owners},
	};
}

function splitWriting(plan: Plan, count: number): Split {
	const files = plan.outputs.flatMap((output, index) => isManifest(output) ? [] : [{content: index, bytes: outputBytes(output)}]);
	const parts = dealOut(files, count).map(({content, bytes}) => ({outputs: content, bytes}));
	const owners: Owners = new Map();
	if (!plan.verify) {
		return {parts, owners};
	}

	// A sole reader checks on the way. Any other check costs a pass, which goes to the reader, or else the part, that has least to do.
	const checks = checksOf(plan, parts).toSorted((a, b) => b.bytes - a.bytes);
	const loads = parts.map(part => part.bytes);
	for (const {content: {readers, ...key}, bytes} of checks) {
		const owner = lightest(loads, readers.length > 0 ? readers : loads.keys());
		loads[owner]! += readers.length === 1 ? 0 : bytes;
		give(owners, key, owner);
	}

	return {parts, owners};
}

/** Every check that the whole plan makes, with the parts that read its region. */
function checksOf(plan: Plan, parts: Part[]): Array<Unit<RegionKey & {readers: number[]}>> {
	const fileTables = new Map(plan.checkedWhole.map(fileTable => [fileTable, new Map(Array.from({length: fileTable.regionCount}, (_, index) => [index, [] as number[]]))]));
	for (const [part, {outputs}] of parts.entries()) {
		for (const output of outputs) {
			for (const {fileTable, index} of regionsReadBy(plan.outputs[output]!)) {
				const regions = fileTables.get(fileTable) ?? new Map<number, number[]>();
				const readers = regions.get(index) ?? [];
				fileTables.set(fileTable, regions.set(index, readers.at(-1) === part ? readers : [...readers, part]));
			}
		}
	}

	return [...fileTables].flatMap(([fileTable, regions]) => [...regions].flatMap(([index, readers]) => {
		const {kind, length} = regionAt(fileTable, index);
		return kind === 'plain' ? [] : [{content: {fileTable, index, readers}, bytes: length}];
	}));
}

function * regionsReadBy({segments}: Output): Generator<RegionKey> {
	for (const segment of segments.filter(each => each.kind !== 'bytes')) {
		for (const tensor of segment.kind === 'copy' ? [segment.tensor] : segment.tensors) {
			for (const piece of piecesIn(tensor, segment.box)) {
				yield {fileTable: tensor.fileTable, index: pieceAt(tensor.pieces, tensor.shape.length, piece).region};
			}
		}
	}
}

const runsPerPart = 32;

// By region and not by tensor, since a tensor lies in every rank's file and a checksum may cover a whole file.
function splitScanning(fileTables: FileTable[], count: number): Split {
	const regions = fileTables.flatMap(fileTable => Array.from({length: fileTable.regionCount}, (_, index) => ({fileTable, index, ...regionAt(fileTable, index)}))
		.toSorted((a, b) => (a.file - b.file) || (a.offset - b.offset)));
	const runBytes = regions.reduce((sum, {length}) => sum + length, 0) / count / runsPerPart;

	// Neighbours stay together, so that reads are long.
	const runs: Array<Unit<RegionKey[]>> = [];
	for (const region of regions) {
		if ((runs.at(-1)?.bytes ?? Infinity) + region.length > runBytes) {
			runs.push({content: [], bytes: 0});
		}

		runs.at(-1)!.content.push(region);
		runs.at(-1)!.bytes += region.length;
	}

	const hands = dealOut(runs, count);
	const owners: Owners = new Map();
	for (const [part, {content}] of hands.entries()) {
		for (const key of content.flat()) {
			give(owners, key, part);
		}
	}

	return {parts: hands.map(({bytes}) => ({outputs: [], bytes})), owners};
}

/** The largest first, each to the hand that holds least. No two hands then differ by more than one unit. */
function dealOut<Content>(units: Array<Unit<Content>>, most: number): Array<Unit<Content[]>> {
	// A config or a tokenizer is not worth a part of its own.
	const worthwhile = units.reduce((sum, {bytes}) => sum + bytes, 0) / most / 10;
	const useful = Math.floor(units.reduce((sum, {bytes}) => sum + (bytes >= worthwhile ? 1 : bytes / worthwhile), 0));
	const loads = Array.from({length: Math.max(1, Math.min(most, useful))}, () => 0);
	const hands = loads.map((): Content[] => []);
	for (const {content, bytes} of units.toSorted((a, b) => b.bytes - a.bytes)) {
		const hand = lightest(loads, loads.keys());
		hands[hand]!.push(content);
		loads[hand]! += bytes;
	}

	return hands.map((content, hand) => ({content, bytes: loads[hand]!}));
}

function lightest(loads: number[], candidates: Iterable<number>): number {
	let best: number | undefined;
	for (const candidate of candidates) {
		best = best === undefined || loads[candidate]! < loads[best]! ? candidate : best;
	}

	return best!;
}

function give(owners: Owners, {fileTable, index}: RegionKey, part: number): void {
	const table = owners.get(fileTable) ?? new Int32Array(fileTable.regionCount).fill(-1);
	table[index] = part;
	owners.set(fileTable, table);
}
