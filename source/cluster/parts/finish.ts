import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {listSome} from '../../text/format.js';
import {commit, rollBack} from '../../storage/local/commit.js';
import type {Control} from '../../engine/control.js';
import {exists, remove, rename} from '../../storage/files.js';
import {writeManifests} from '../../engine/run.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import type {Verdict, verifyCheckpoint} from '../../operations/verify.js';
import {outputDirectory, placementsOf} from '../../destination/placement.js';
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

/** Checks that every part is complete, then commits the output or gives the verdict. Run again, it returns the same result. */
export async function finishPlan(directory: PlanDirectory, verify: typeof verifyCheckpoint, control: Control): Promise<Result> {
	if (directory.has('result')) {
		return readResult(directory);
	}

	const saved = loadPlan(directory);
	const missing = missingParts(saved, directory);
	if (missing.length > 0) {
		const logs = missing.map(part => directory.log(part)).filter(log => exists(log));
		throw new UserError('uncoded', [`${missing.length === 1 ? `Part ${missing[0]} is` : `Parts ${listSome(missing, 10)} are`} not done. ${consequenceOf(saved)}`, ...logs.slice(0, 1).map(log => `See ${log}`)].join('\n'));
	}

	const {purpose} = saved;
	const result = purpose.kind === 'write' ? await finishWriting(saved, purpose, directory) : await finishVerifying(saved, purpose, directory, {verify, control});
	await writeRecord(directory.record('result'), result);
	tryCleanUp(() => {
		for (const spent of [directory.record('plan'), directory.work, directory.output, directory.done]) {
			remove(spent);
		}
	});
	return result;
}

export const readResult = (directory: PlanDirectory): Result => readRecord(directory.record('result')) as Result;

export const consequenceOf = ({purpose}: SavedPlan): string => purpose.kind === 'write' ? `${purpose.destination} is as it was.` : `There is no verdict on ${purpose.source} yet.`;

function * receiptsOf({split}: SavedPlan, directory: PlanDirectory): Generator<PartRecord> {
	for (const part of split.parts.keys()) {
		yield readRecord(directory.receipt(part)) as PartRecord;
	}
}

async function finishWriting(saved: SavedPlan, {destination, shape, overwrite, report}: Writing, directory: PlanDirectory): Promise<Written> {
	const digests = new Map<string, string>();
	const overflows = new Map<string, number>();
	const receipts = [...receiptsOf(saved, directory)];
	for (const finding of receipts.flatMap(receipt => [...findingsIn(receipt)])) {
		if (finding.kind === 'sha256') {
			digests.set(finding.name, finding.digest);
		} else if (finding.kind === 'overflow') {
			overflows.set(finding.tensor, (overflows.get(finding.tensor) ?? 0) + finding.count);
		}
	}

	// The commit goes through an ordinary staging, which is the lock on the destination and is undone after a kill.
	const home = path.dirname(directory.path);
	const later = [...recoverStagings(home, destination), ...overflowWarnings(overflows)];
	const staging = createStaging(home, destination);
	const staged = path.join(staging.path, outputDirectory);
	try {
		await writeManifests(saved.plan, directory.output, digests);
		const placements = placementsOf(destination, {shape, names: saved.plan.outputs.map(output => output.name), overwrite});
		rename(directory.output, staged);
		await commit(staging.path, placements);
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
		peakRssKb: Math.max(...receipts.map(receipt => receipt.peakRssKb)),
	};
}

type Verifier = {verify: typeof verifyCheckpoint; control: Control};

// The checkpoint is opened as usual, and the parts' findings stand in for reading it.
async function finishVerifying(saved: SavedPlan, {source, key, manifest, statistics}: Verifying, directory: PlanDirectory, {verify, control}: Verifier): Promise<Result> {
	const verdict = await verify(source, {
		key,
		manifest,
		async run(plan, _, {onFinding, onProblem}) {
			if (fingerprint(plan) !== fingerprint(saved.plan)) {
				throw new UserError('uncoded', `${source} has changed since its parts were planned. Verify it again.`);
			}

			for (const receipt of receiptsOf(saved, directory)) {
				for (const finding of findingsIn(receipt)) {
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
