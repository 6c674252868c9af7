import path from 'node:path';
import {intersect, offsetOf, volume} from '../checkpoint/box.js';
import {widthOf} from '../checkpoint/dtypes.js';
import {type StoredFile, regionAt} from '../checkpoint/file-table.js';
import {Ledger, type RegionKey} from './ledger.js';
import {
	type Item, type Move, anyPieceAt, boxOf, movesOf, readsOf,
} from './moves.js';
import {
	type Output, type Plan, deferredIn, segmentBytes,
} from './plan.js';
import type {Step} from './steps.js';
import {type Task, stepsOf} from './task.js';

export type Schedule = {
	/** Steps are made only as they are handed out. */
	tasks: Iterator<Iterator<Step>>;
	bytes: number;
	files: Set<StoredFile>;
};

const largeTaskBytes = 2 ** 26;

/**
Orders a plan's work. An output that is hashed is written forward by one worker (destination order). For the rest,
all that comes from one checked region goes to one worker, by offset (source order), so it is read once and checked on the way.
*/
export function schedule(plan: Plan, directory: string, hashed: Set<string>): Schedule {
	const ledger = new Ledger(plan.verify, plan.share);
	const tasks: Task[] = [];
	const loose: Item[] = plan.probes.map((probe, index) => ({...probe, probe: index}));
	for (const output of plan.outputs) {
		const items = itemsOf(output, directory);
		if (hashed.has(output.name) || deferredIn(output).length > 0) {
			tasks.push({moves: items.map(item => ({item})), bytes: 0, hashedOutput: hashed.has(output.name) ? output.name : undefined});
		} else {
			for (const item of items) {
				loose.push(item);
			}
		}
	}

	addInSourceOrder(tasks, loose, ledger);
	let bytes = 0;
	for (const [index, task] of tasks.entries()) {
		record(task, index, ledger);
		bytes += task.bytes;
	}

	const {separate, hashOnlyBytes, files} = ledger.close(plan.checkedWhole);
	for (const check of separate) {
		const region = regionAt(check.fileTable, check.index);
		tasks.push({
			moves: [], bytes: region.length, file: check.fileTable.files[region.file], check,
		});
	}

	return {tasks: stepsOfEach(inBestOrder(tasks, files), ledger), bytes: bytes + hashOnlyBytes, files};
}

function itemsOf(output: Output, directory: string): Item[] {
	const file = path.join(directory, output.name);
	let end = 0;
	return output.segments.map(segment => {
		const at = end;
		end += segmentBytes(segment);
		return {...segment, to: {path: file, at}};
	});
}

function addInSourceOrder(tasks: Task[], items: Item[], ledger: Ledger): void {
	const byRegion = new Map<number, Task>();
	for (const item of items) {
		for (const move of movesOf(item)) {
			const region = soleRegion(move);
			if (item.kind === 'scan' && !ledger.owns(region!)) {
				continue;
			}

			const key = region && ledger.isChecked(region) ? region : undefined;
			const task = key && byRegion.get(ledger.idOf(key));
			if (task) {
				task.moves.push(move);
				continue;
			}

			tasks.push({moves: [move], bytes: 0});
			if (key) {
				byRegion.set(ledger.idOf(key), tasks.at(-1)!);
			}
		}
	}

	for (const task of byRegion.values()) {
		if (task.moves.length > 1) {
			task.moves = task.moves.map(move => ({move, at: sourceOffset(move)})).toSorted((a, b) => a.at - b.at).map(({move}) => move);
		}
	}
}

function soleRegion({item, piece}: Move): RegionKey | undefined {
	return piece !== undefined && 'tensor' in item ? {fileTable: item.tensor.fileTable, index: anyPieceAt(item.tensor, piece).region} : undefined;
}

function sourceOffset(move: Move): number {
	const box = boxOf(move);
	const {tensor, pieces: [piece]} = readsOf(move, box)[0]!;
	return piece!.offset + (offsetOf(box.start, piece!.start, piece!.strides) * widthOf(tensor.storedAs ?? tensor.dtype));
}

function record(task: Task, index: number, ledger: Ledger): void {
	for (const move of task.moves) {
		const box = boxOf(move);
		for (const {tensor, pieces} of readsOf(move, box)) {
			for (const piece of pieces) {
				const bytes = volume(intersect(piece, box)!.size) * widthOf(tensor.storedAs ?? tensor.dtype);
				ledger.record({fileTable: tensor.fileTable, index: piece.region}, index, bytes, tensor.name);
				task.bytes += bytes;
				task.file ??= tensor.fileTable.files[regionAt(tensor.fileTable, piece.region).file];
			}
		}
	}
}

// The longest first, so that the workers end together; then file by file, so that few files are opened.
function inBestOrder(tasks: Task[], files: Set<StoredFile>): Task[] {
	const places = new Map<StoredFile | undefined, number>([...files].map((file, index) => [file, index]));
	const weight = (task: Task): number => task.bytes > largeTaskBytes ? task.bytes : 0;
	return tasks.toSorted((a, b) => (weight(b) - weight(a)) || ((places.get(a.file) ?? -1) - (places.get(b.file) ?? -1)));
}

function * stepsOfEach(tasks: Task[], ledger: Ledger): Generator<Iterator<Step>> {
	for (const task of tasks) {
		yield stepsOf(task, ledger);
	}
}
