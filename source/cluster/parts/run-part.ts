import path from 'node:path';
import {type Problem, UserError} from '../../checkpoint/errors.js';
import type {Control} from '../../engine/control.js';
import {
	makeDirectory, remove, rename, syncAll,
} from '../../storage/files.js';
import type {Output} from '../../engine/plan.js';
import {hashedOutputs, writeOutputs} from '../../engine/run.js';
import {shareOf} from '../../engine/split.js';
import {peakRssKb} from '../../host/memory.js';
import {tryCleanUp} from '../../destination/write.js';
import {type PlanDirectory, namesIn, noPlanError} from './directory.js';
import {createProgressWriter} from './progress.js';
import {type PartRecord, createPacker} from './part-record.js';
import {uniqueSuffix, writeRecord} from './records.js';
import {type SavedPlan, isDone} from './saved-plan.js';

/**
Does one part, and returns false if there was no need. Each attempt writes in a directory of its own, and renames only whole, checked files
into the output. Two attempts write the same bytes, so it does not matter whose files stay.
*/
export async function runPart(saved: SavedPlan, directory: PlanDirectory, part: number, control: Control): Promise<boolean> {
	if (part >= saved.split.parts.length) {
		throw new UserError('uncoded', `There is no part ${part}: the parts of this plan are numbered 0 to ${saved.split.parts.length - 1}.`);
	}

	const isNeedless = (): boolean => directory.has('result') || isDone(saved, directory, part);
	if (isNeedless()) {
		return false;
	}

	const attempt = path.join(directory.work, `${part}-${uniqueSuffix()}`);
	try {
		const {outputs, receipt} = await doShare(saved, {directory, part, attempt}, control);
		if (isNeedless()) {
			return false;
		}

		if (!directory.has('plan')) {
			throw noPlanError(directory.path);
		}

		await publish(outputs, attempt, directory.output);
		await writeRecord(directory.receipt(part), receipt);
	} catch (error) {
		// Another attempt has won, and removed this one's files.
		if (isNeedless()) {
			return false;
		}

		throw directory.has('plan') ? error : noPlanError(directory.path);
	} finally {
		tryCleanUp(() => {
			remove(attempt);
		});
	}

	// Only now can it not matter whether the other attempts were killed or are still running.
	tryCleanUp(() => {
		for (const name of namesIn(directory.work).filter(each => each.startsWith(`${part}-`))) {
			remove(path.join(directory.work, name));
		}
	});
	return true;
}

type Attempt = {directory: PlanDirectory; part: number; attempt: string};

async function doShare({plan, split, phase, purpose}: SavedPlan, {directory, part, attempt}: Attempt, control: Control): Promise<{outputs: Output[]; receipt: PartRecord}> {
	const share = shareOf(plan, split, part);
	const outputs = share.outputs.map(output => withOwnBytes(output));
	const writeProgress = createProgressWriter(directory, part);
	const findings = createPacker();
	const keepProblem = (problem: Problem): void => {
		findings.add({kind: 'problem', problem});
	};

	await writeOutputs({...share, outputs}, {
		...control,
		onProgress(progress) {
			writeProgress(progress);
			control.onProgress?.(progress);
		},
	}, {
		phase,
		directory: attempt,
		hashed: hashedOutputs(plan),
		onFinding: findings.add,
		// To a writer damage is a failure, but to verify it is the result.
		onProblem: purpose.kind === 'verify' ? keepProblem : undefined,
	});
	return {outputs, receipt: {batches: findings.close(), peakRssKb: peakRssKb()}};
}

// Loaded bytes are views of the whole plan, all of which would be copied to a worker with each of them.
const withOwnBytes = ({name, segments}: Output): Output => ({
	name, segments: segments.map(segment => segment.kind === 'bytes' ? {...segment, data: new Uint8Array(segment.data)} : segment),
});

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
