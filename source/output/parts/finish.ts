import {UserError} from '../../core/errors.js';
import {tryCleanUp} from '../clean-up.js';
import {type WriteReport, overflowWarnings} from '../write.js';
import type {Control} from '../../engine/control.js';
import type {Verdict, verifyCheckpoint} from '../../models/examine/verify.js';
import {exists, remove} from '../../storage/files.js';
import {listSome} from '../../core/text.js';
import {commitFiles, commitUploads} from './commit.js';
import type {PlanDirectory} from './directory.js';
import {fingerprint} from './fingerprint.js';
import {type PartRecord, findingsIn} from './part-record.js';
import {readPlanRecord, writePlanRecord} from './records.js';
import {type SavedPlan, type Verifying, type Writing, loadPlan, missingParts, writesToBucket} from './saved-plan.js';

export type Written = {kind: 'write'; report: WriteReport; later: string[]; seconds: number; peakRssKb: number};

export type PlanResult = Written | {kind: 'verify'; verdict: Verdict; statistics?: boolean};

/** `verify` is passed in so that the caller can store the verdict. */
type Verifier = {verify: typeof verifyCheckpoint; control: Control};

/** Commits the output or gives the verdict, once every part is done. Run again, it returns the same result. */
export async function finishPlan(directory: PlanDirectory, verifier: Verifier): Promise<PlanResult> {
	if (directory.has('result')) {
		return readResult(directory);
	}

	const saved = loadPlan(directory);
	requireAllDone(saved, directory);
	const {purpose} = saved;
	const result = purpose.kind === 'write'
		? await finishWriting(saved, purpose, directory)
		: await finishVerifying(saved, purpose, directory, verifier);
	await writePlanRecord(directory.record('result'), result);
	tryCleanUp(() => {
		for (const spent of [directory.record('plan'), directory.work, directory.output, directory.done]) {
			remove(spent);
		}
	});
	return result;
}

export const readResult = (directory: PlanDirectory): PlanResult => readPlanRecord(directory.record('result')) as PlanResult;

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
		yield readPlanRecord(directory.partRecord(part)) as PartRecord;
	}
}

async function finishWriting(saved: SavedPlan, writing: Writing, directory: PlanDirectory): Promise<Written> {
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

	const notes = writesToBucket(writing)
		? await commitUploads(saved.plan, writing, {digests, uploads: records.flatMap(record => record.uploads ?? [])})
		: await commitFiles(saved.plan, writing, {digests, directory});
	return {
		kind: 'write',
		report: writing.report,
		later: [...notes, ...overflowWarnings(overflows)],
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
): Promise<PlanResult> {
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
