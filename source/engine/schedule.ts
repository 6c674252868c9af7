import {type StoredFile, regionAt} from '../core/file-table.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import * as path from '../storage/location.js';
import {withByproducts} from './byproducts.js';
import {type Extent, Extents} from './extents.js';
import {groupByRegion} from './grouping.js';
import {type Output, type Plan, deferredIn, segmentBytes} from './plan.js';
import type {Actions} from './portion-list.js';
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

/**
Divides a plan's work into tasks. One task writes an output from start to end if it needs a checksum, or if its back end
has no random writes. Other work is grouped by the region that it reads, which is then read only once.
*/
export function schedule(plan: Plan, directory: string, hashed: Set<string>, workers = 1): Schedule {
	const reads = new RegionReads(plan.verify, plan.share);
	const ordered: Task[] = [];
	const unordered: PlanAction[] = [];
	const {hasRandomWrites} = capabilitiesOf(directory);
	for (const output of plan.outputs) {
		const actions = actionsOf(output, directory);
		const hashedOutput = hashed.has(output.name) ? output.name : undefined;
		if (hashedOutput !== undefined || deferredIn(output).length > 0 || !hasRandomWrites) {
			ordered.push({portions: actions.map(action => ({action})), hashedOutput});
		} else {
			for (const action of actions) {
				unordered.push(action);
			}
		}
	}

	const groups = groupByRegion(afterMeasurements(plan, withByproducts(unordered)), reads, workers);
	const readers = ordered.length + groups.length;
	const readerAt = (index: number): Task => ordered[index] ?? {portions: groups.at(index - ordered.length)};
	const extents = new Extents();
	let bytes = 0;
	for (let index = 0; index < readers; index++) {
		const extent = recordReads(readerAt(index), index, reads);
		extents.add(extent);
		bytes += extent.bytes;
	}

	const {separateChecks, hashOnlyBytes, files} = reads.remainingWork(plan.checkedWhole);
	for (const {fileTable, index} of separateChecks) {
		const {file, offset, length} = regionAt(fileTable, index);
		extents.add({bytes: length, file: fileTable.files[file], offset});
	}

	const taskAt = (index: number): Task =>
		index < readers ? readerAt(index) : {portions: [], check: separateChecks[index - readers]};
	return {tasks: stepsOfEach(extents.bestOrder(files), taskAt, reads), bytes: bytes + hashOnlyBytes, files};
}

/** A measurement's action is made when it is needed, since there may be one for each of 400,000 tensors. */
function afterMeasurements({measurements}: Plan, writes: PlanAction[]): Actions {
	return {
		length: measurements.length + writes.length,
		at: index => measurements[index] ? {index, ...measurements[index]} : writes[index - measurements.length],
	};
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

function recordReads(task: Task, index: number, reads: RegionReads): Extent {
	const extent: Extent = {bytes: 0, file: undefined, offset: 0};
	for (const portion of task.portions) {
		for (const {tensor, piece, bytes} of readsOf(portion)) {
			reads.record({fileTable: tensor.fileTable, index: piece.region}, index, bytes, tensor.name);
			extent.bytes += bytes;
			if (!extent.file) {
				const {file, offset} = regionAt(tensor.fileTable, piece.region);
				extent.file = tensor.fileTable.files[file];
				extent.offset = offset + piece.offset;
			}
		}
	}

	return extent;
}

function * stepsOfEach(order: Iterable<number>, taskAt: (index: number) => Task, reads: RegionReads) {
	for (const index of order) {
		yield stepsOf(taskAt(index), reads);
	}
}
