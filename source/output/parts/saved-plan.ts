import path from 'node:path';
import type {AllowOptions} from '../../core/allow.js';
import {type Plan, outputBytes} from '../../engine/plan.js';
import type {Split} from '../../engine/split.js';
import type {DestinationShape} from '../../models/conversions/conversion.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {describeFile, makeDirectory, remove} from '../../storage/files.js';
import {abortPending} from '../../storage/s3/transaction.js';
import type {WriteReport} from '../write.js';
import {PlanDirectory} from './directory.js';
import {fingerprint} from './fingerprint.js';
import {type PartRecord, ckptopVersion, readPlanRecord, writePlanRecord} from './records.js';

export type Writing = AllowOptions & {
	kind: 'write';
	/** A real path or a URL. */
	destination: string;
	shape: DestinationShape;
	overwrite: boolean;
	/** The files and directories that the plan reads. */
	inputs: string[];
	report: WriteReport;
};

export type Verifying = {kind: 'verify'; source: string; key?: string; manifest?: string; statistics?: boolean};

/** All that the parts and the finishing step need to know. */
export type SavedPlan = {
	plan: Plan;
	split: Split;
	/** The command's name, for progress. */
	phase: string;
	/** The inputs as users named them. */
	sources: string[];
	purpose: Writing | Verifying;
	/** When it was asked for, in milliseconds since 1970. */
	startedAt: number;
};

/** The destination, or the checkpoint to verify. */
export function subjectOf({purpose}: SavedPlan): string {
	return purpose.kind === 'write' ? purpose.destination : purpose.source;
}

/** The same work on the same inputs gets the same directory, so a second attempt finds the parts that are done. */
export function directoryOf(saved: SavedPlan, home: string): PlanDirectory {
	return PlanDirectory.of(home, subjectOf(saved), fingerprint([ckptopVersion, saved.plan, saved.split]));
}

/** Saves a plan, and removes any other for the same subject. Returns what users should be told. */
export async function savePlan(saved: SavedPlan, directory: PlanDirectory): Promise<string[]> {
	const notes: string[] = [];
	for (const earlier of PlanDirectory.allFor(path.dirname(directory.path), subjectOf(saved))) {
		if (earlier.has('result')) {
			remove(earlier.path);
		} else if (earlier.path !== directory.path) {
			if (earlier.recordedParts().size > 0) {
				notes.push('An input or an option has changed since the unfinished run, so its parts are not reused.');
			}

			// eslint-disable-next-line no-await-in-loop -- There is nearly always one earlier plan at most.
			await abandonUploads(earlier).catch(() => undefined);
			remove(earlier.path);
		}
	}

	// The output gets its inputs' permissions only at the end, so until then nobody else may look.
	makeDirectory(path.dirname(directory.path));
	makeDirectory(directory.path, 0o700);
	makeDirectory(directory.work);
	makeDirectory(directory.done);
	for (const part of missingParts(saved, directory)) {
		remove(directory.partRecord(part));
	}

	await writePlanRecord(directory.record('plan'), saved);
	return notes;
}

/** The parts of an upload are billed until it is completed or aborted. */
async function abandonUploads(directory: PlanDirectory): Promise<void> {
	const records = [...directory.recordedParts()]
		.map(part => readPlanRecord(directory.partRecord(part)) as PartRecord);
	const uploads = records.flatMap(record => record.uploads ?? []);
	if (uploads.length > 0) {
		await abortPending(uploads);
	}
}

export function writesToBucket(purpose: SavedPlan['purpose']): boolean {
	return purpose.kind === 'write' && !capabilitiesOf(purpose.destination).hasAtomicRename;
}

export const loadPlan = (directory: PlanDirectory): SavedPlan => readPlanRecord(directory.record('plan')) as SavedPlan;

/** A part is done if it has a record, and its files are still there. */
function isDone(saved: SavedPlan, directory: PlanDirectory, part: number, recorded: Set<number>): boolean {
	const {plan, split, purpose} = saved;
	const outputs = writesToBucket(purpose) ? [] : split.parts[part]!.outputs.map(index => plan.outputs[index]!);
	const sizeOf = (name: string): number | undefined => describeFile(path.join(directory.output, name))?.size;
	return recorded.has(part) && outputs.every(output => sizeOf(output.name) === outputBytes(output));
}

export function isPartDone(saved: SavedPlan, directory: PlanDirectory, part: number): boolean {
	return isDone(saved, directory, part, directory.recordedParts());
}

export function missingParts(saved: SavedPlan, directory: PlanDirectory): number[] {
	const recorded = directory.recordedParts();
	return [...saved.split.parts.keys()].filter(part => !isDone(saved, directory, part, recorded));
}
