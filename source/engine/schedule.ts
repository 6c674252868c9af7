import {type StoredFile, regionAt} from '../core/file-table.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import * as path from '../storage/location.js';
import {withByproducts} from './byproducts.js';
import {groupByRegion} from './grouping.js';
import {type Output, type Plan, deferredIn, segmentBytes} from './plan.js';
import {type PlanAction, copyAction, readsOf} from './portions.js';
import {RegionReads} from './region-reads.js';
import type {Step} from './steps.js';
import {type Task, stepsOf} from './task.js';

export type Schedule = {
	/** The steps of each task. They are made only as workers ask for them. */
	tasks: Iterator<Iterator<Step>>;
	/** How much is read, for progress. */
	bytes: number;
	files: Set<StoredFile>;
};

const largeTaskBytes = 2 ** 26;

/**
Divides a plan's work into tasks. One task writes an output from start to end if it needs a checksum, or if its back end
has no random writes. Other work is grouped by the region that it reads, which is then read only once.
*/
export function schedule(plan: Plan, directory: string, hashed: Set<string>, workers = 1): Schedule {
	const reads = new RegionReads(plan.verify, plan.share);
	const tasks: Task[] = [];
	const unordered: PlanAction[] = plan.measurements.map((measurement, index) => ({index, ...measurement}));
	const {hasRandomWrites} = capabilitiesOf(directory);
	for (const output of plan.outputs) {
		const actions = actionsOf(output, directory);
		const hashedOutput = hashed.has(output.name) ? output.name : undefined;
		if (hashedOutput !== undefined || deferredIn(output).length > 0 || !hasRandomWrites) {
			tasks.push({portions: actions.map(action => ({action})), bytes: 0, hashedOutput});
		} else {
			for (const action of actions) {
				unordered.push(action);
			}
		}
	}

	for (const portions of groupByRegion(withByproducts(unordered), reads, workers)) {
		tasks.push({portions, bytes: 0, file: undefined, offset: 0});
	}

	let bytes = 0;
	for (const [index, task] of tasks.entries()) {
		recordReads(task, index, reads);
		bytes += task.bytes;
	}

	const {separateChecks, hashOnlyBytes, files} = reads.remainingWork(plan.checkedWhole);
	for (const check of separateChecks) {
		const {file, offset, length} = regionAt(check.fileTable, check.index);
		tasks.push({portions: [], bytes: length, file: check.fileTable.files[file], offset, check});
	}

	return {tasks: stepsOfEach(inBestOrder(tasks, files), reads), bytes: bytes + hashOnlyBytes, files};
}

function actionsOf(output: Output, directory: string): PlanAction[] {
	const file = path.join(directory, output.name);
	let end = 0;
	return output.segments.map(segment => {
		const to = {path: file, at: end};
		end += segmentBytes(segment);
		return segment.kind === 'bytes' ? {...segment, to} : copyAction(segment, to);
	});
}

function recordReads(task: Task, index: number, reads: RegionReads): void {
	for (const portion of task.portions) {
		for (const {tensor, piece, bytes} of readsOf(portion)) {
			reads.record({fileTable: tensor.fileTable, index: piece.region}, index, bytes, tensor.name);
			task.bytes += bytes;
			if (!task.file) {
				const {file, offset} = regionAt(tensor.fileTable, piece.region);
				task.file = tensor.fileTable.files[file];
				task.offset = offset + piece.offset;
			}
		}
	}
}

// The longest first, so that the workers end together; then as the data lies, so that reads are sequential.
function inBestOrder(tasks: Task[], files: Set<StoredFile>): Task[] {
	const fileOrder = new Map<StoredFile | undefined, number>([...files].map((file, index) => [file, index]));
	const fileIndex = (task: Task): number => fileOrder.get(task.file) ?? -1;
	const urgency = (task: Task): number => task.bytes > largeTaskBytes ? task.bytes : 0;
	return tasks.toSorted((a, b) =>
		(urgency(b) - urgency(a)) || (fileIndex(a) - fileIndex(b)) || ((a.offset ?? 0) - (b.offset ?? 0)));
}

function * stepsOfEach(tasks: Task[], reads: RegionReads): Generator<Iterator<Step>> {
	for (const task of tasks) {
		yield stepsOf(task, reads);
	}
}
