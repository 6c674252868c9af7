import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {listSome} from '../../text/format.js';
import {rollBack} from '../../storage/local/commit.js';
import type {Control} from '../../engine/control.js';
import {exists, remove} from '../../storage/files.js';
import {rename} from '../../storage/local/disk.js';
import {writeManifests} from '../../engine/run.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import type {Verdict, verifyCheckpoint} from '../../operations/verify.js';
import {outputDirectory} from '../../storage/transaction.js';
import {requireNoInputIn} from '../../destination/inputs.js';
import {limitPermissions} from '../../destination/permissions.js';
import {placementsOf} from '../../destination/placement.js';
import {type Report, overflowWarnings, tryCleanUp} from '../../destination/write.js';
import type {PlanDirectory} from './directory.js';
import {fingerprint} from './fingerprint.js';
import {type PartRecord, findingsIn} from './part-record.js';
import {readRecord, writeRecord} from './records.js';
import {
	type SavedPlan, type Verifying, type Writing, loadPlan, missingParts,
} from './saved-plan.js';

export type Written = {kind: 'write'; report: Report; later: string[]; seconds: number; peakRssKb: number};

export type Result = Written | {kind: 'verify'; verdict: Verdict; statistics?: boolean};

/** `verify` is passed in so that the caller can store the verdict. */
type Verifier = {verify: typeof verifyCheckpoint; control: Control};

/** Commits the output or gives the verdict, once every part is done. Run again, it returns the same result. */
export async function finishPlan(directory: PlanDirectory, verifier: Verifier): Promise<Result> {
	if (directory.has('result')) {
		return readResult(directory);
	}

	const saved = loadPlan(directory);
	requireAllDone(saved, directory);
	const {purpose} = saved;
	const result = purpose.kind === 'write'
		? await finishWriting(saved, purpose, directory)
		: await finishVerifying(saved, purpose, directory, verifier);
	await writeRecord(directory.record('result'), result);
	tryCleanUp(() => {
		for (const spent of [directory.record('plan'), directory.work, directory.output, directory.done]) {
			remove(spent);
		}
	});
	return result;
}

export const readResult = (directory: PlanDirectory): Result => readRecord(directory.record('result')) as Result;

/** What it means for the user that the plan is not finished. */
export function consequenceOf({purpose}: SavedPlan): string {
	return purpose.kind === 'write'
		? `${purpose.destination} is as it was.`
		: `There is no verdict on ${purpose.source} yet.`;
}

function requireAllDone(saved: SavedPlan, directory: PlanDirectory): void {
	const missing = missingParts(saved, directory);
	if (missing.length > 0) {
		const subject = missing.length === 1 ? `Part ${missing[0]} is` : `Parts ${listSome(missing, 10)} are`;
		const log = missing.map(part => directory.log(part)).find(file => exists(file));
		const message = `${subject} not done. ${consequenceOf(saved)}${log === undefined ? '' : `\nSee ${log}`}`;
		throw new UserError('parts-missing', message, {plan: directory.path, missing});
	}
}

function * partRecordsOf({split}: SavedPlan, directory: PlanDirectory): Generator<PartRecord> {
	for (const part of split.parts.keys()) {
		yield readRecord(directory.partRecord(part)) as PartRecord;
	}
}

async function finishWriting(saved: SavedPlan, writing: Writing, directory: PlanDirectory): Promise<Written> {
	const {destination, shape, overwrite, inputs, report} = writing;
	const digests = new Map<string, string>();
	const overflows = new Map<string, number>();
	const records = [...partRecordsOf(saved, directory)];
	for (const finding of records.flatMap(record => [...findingsIn(record)])) {
		if (finding.kind === 'sha256') {
			digests.set(finding.name, finding.digest);
		} else if (finding.kind === 'overflow') {
			overflows.set(finding.tensor, (overflows.get(finding.tensor) ?? 0) + finding.count);
		}
	}

	// The commit goes through an ordinary staging directory, which locks the destination and survives a kill.
	const home = path.dirname(directory.path);
	const later = [...recoverStagings(home, destination), ...overflowWarnings(overflows)];
	const staging = createStaging(home, destination);
	const staged = path.join(staging.path, outputDirectory);
	try {
		await writeManifests(saved.plan, directory.output, digests);
		const names = saved.plan.outputs.map(output => output.name);
		const placements = placementsOf(destination, {shape, names, overwrite});
		requireNoInputIn(placements.map(({target}) => target), inputs);
		rename(directory.output, staged);
		for (const {staged: name, target} of placements) {
			limitPermissions(path.join(staging.path, name), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	} catch (error) {
		// The parts' work is kept for the next try.
		tryCleanUp(() => {
			rollBack(staging.path, {evenIfPlaced: true});
			rename(staged, directory.output);
		});
		tryCleanUp(staging.discard);
		throw error;
	}

	return {
		kind: 'write',
		report,
		later: [...later, ...tryCleanUp(staging.discard)],
		seconds: (Date.now() - saved.startedAt) / 1000,
		peakRssKb: Math.max(...records.map(record => record.peakRssKb)),
	};
}

// The checkpoint is opened as usual, and the parts' findings stand in for reading it.
async function finishVerifying(
	saved: SavedPlan,
	{source, key, manifest, statistics}: Verifying,
	directory: PlanDirectory,
	{verify, control}: Verifier,
): Promise<Result> {
	const verdict = await verify(source, {
		key,
		manifest,
		async run(plan, _, {onFinding, onProblem}) {
			if (fingerprint(plan) !== fingerprint(saved.plan)) {
				const message = `${source} has changed since its parts were planned. Verify it again.`;
				throw new UserError('ECHANGED', message, {path: source});
			}

			for (const record of partRecordsOf(saved, directory)) {
				for (const finding of findingsIn(record)) {
					if (finding.kind === 'problem') {
						onProblem?.(finding.problem);
					} else {
						onFinding?.(finding);
					}
				}
			}
		},
	}, control);
	return {kind: 'verify', verdict, statistics};
}
