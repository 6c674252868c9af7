import path from 'node:path';
import {type Problem, UserError} from '../../core/errors.js';
import type {Control} from '../../engine/control.js';
import type {Output} from '../../engine/plan.js';
import {hashedOutputs, writeOutputs} from '../../engine/run.js';
import {shareOf} from '../../engine/split.js';
import type {WorkerFinding} from '../../engine/steps.js';
import {makeDirectory, namesIn, remove, syncAll} from '../../storage/files.js';
import {peakRssKb} from '../../storage/host/memory.js';
import {rename} from '../../storage/local/disk.js';
import {abortPending} from '../../storage/s3/transaction.js';
import {limitWorkersFor, uploadPending} from '../bucket.js';
import {tryCleanUp} from '../clean-up.js';
import {isNonFinite, refuseNonFinite} from '../non-finite.js';
import {type PlanDirectory, noPlanError} from './directory.js';
import {createProgressWriter} from './progress.js';
import {type PartRecord, createPacker, uniqueSuffix, writePlanRecord} from './records.js';
import {type SavedPlan, type Writing, isPartDone, writesToBucket} from './saved-plan.js';

/**
Does one part, and returns false if it was already done.

A scheduler may run a part twice at once. So each attempt writes in a directory of its own, and renames only whole,
checked files into the output. All attempts write the same bytes, so it does not matter whose files stay.
*/
export async function runPlanPart(
	saved: SavedPlan,
	directory: PlanDirectory,
	part: number,
	control: Control,
): Promise<boolean> {
	const count = saved.split.parts.length;
	if (part >= count) {
		const message = `There is no part ${part}: the parts of this plan are numbered 0 to ${count - 1}.`;
		throw new UserError('no-such-part', message, {part, parts: count});
	}

	const isAlreadyDone = (): boolean => directory.has('result') || isPartDone(saved, directory, part);
	if (isAlreadyDone()) {
		return false;
	}

	const attempt = path.join(directory.work, `${part}-${uniqueSuffix()}`);
	let unrecorded: PartRecord | undefined;
	try {
		const {outputs, record} = await doShare(saved, {directory, part, attempt}, control);
		unrecorded = record;
		if (isAlreadyDone()) {
			return false;
		}

		if (!directory.has('plan')) {
			throw noPlanError(directory.path);
		}

		if (!record.uploads) {
			await publish(outputs, attempt, directory.output);
		}

		await writePlanRecord(directory.partRecord(part), record);
		unrecorded = undefined;
	} catch (error) {
		// Another attempt finished first, and removed this one's files.
		if (isAlreadyDone()) {
			return false;
		}

		throw directory.has('plan') ? error : noPlanError(directory.path);
	} finally {
		tryCleanUp(() => {
			remove(attempt);
		});
		if (unrecorded?.uploads) {
			await abortPending(unrecorded.uploads).catch(() => undefined);
		}
	}

	// The part is done, so other attempts at it are of no more use, whether they were killed or are still running.
	tryCleanUp(() => {
		for (const name of namesIn(directory.work).filter(each => each.startsWith(`${part}-`))) {
			remove(path.join(directory.work, name));
		}
	});
	return true;
}

type Attempt = {directory: PlanDirectory; part: number; attempt: string};

async function doShare(
	{plan, split, phase, purpose}: SavedPlan,
	{directory, part, attempt}: Attempt,
	control: Control,
): Promise<{outputs: Output[]; record: PartRecord}> {
	const share = shareOf(plan, split, part);
	const outputs = share.outputs.map(output => withOwnBytes(output));
	const writeProgress = createProgressWriter(directory, part);
	const findings = createPacker();
	const keepProblem = (problem: Problem): void => {
		findings.add({kind: 'problem', problem});
	};

	const reporting: Control = {
		...purpose.kind === 'write' ? limitWorkersFor(purpose.destination, control) : control,
		onProgress(progress) {
			writeProgress(progress);
			control.onProgress?.(progress);
		},
	};
	const writeInto = async (staging: string): Promise<void> => {
		const nonFinite: WorkerFinding[] = [];
		await writeOutputs({...share, outputs}, reporting, {
			phase,
			directory: staging,
			hashed: hashedOutputs(plan),
			onFinding(finding) {
				findings.add(finding);
				if (isNonFinite(finding)) {
					nonFinite.push(finding);
				}
			},
			// Damage fails a writer, but for verify it is the result.
			onProblem: purpose.kind === 'verify' ? keepProblem : undefined,
		});
		if (purpose.kind === 'write') {
			refuseNonFinite(nonFinite, purpose);
		}
	};

	let uploads: PartRecord['uploads'];
	if (writesToBucket(purpose)) {
		uploads = await uploadPending({...purpose as Writing, signal: control.signal}, outputs, writeInto);
	} else {
		await writeInto(attempt);
	}

	return {outputs, record: {batches: findings.close(), peakRssKb: peakRssKb(), uploads}};
}

// Deserialised bytes are views into the whole plan's buffer, all of which would be copied to a worker with each one.
function withOwnBytes({name, segments}: Output): Output {
	const copies = segments.map(segment =>
		segment.kind === 'bytes' ? {...segment, data: new Uint8Array(segment.data)} : segment);
	return {name, segments: copies};
}

async function publish(outputs: Output[], attempt: string, output: string): Promise<void> {
	const parents = new Set<string>();
	for (const {name} of outputs) {
		const file = path.join(output, name);
		parents.add(path.dirname(file));
		makeDirectory(path.dirname(file));
		rename(path.join(attempt, name), file);
	}

	await syncAll([...parents]);
}
