// The last step of a saved plan, once its parts are done.
import {UserError} from '../../core/errors.js';
import {listSome} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {type Plan, isManifest} from '../../engine/plan.js';
import {writeManifests} from '../../engine/run.js';
import type {Verdict, verifyCheckpoint} from '../../models/examine/verify.js';
import {exists, remove} from '../../storage/files.js';
import {rollBack} from '../../storage/local/commit.js';
import {rename} from '../../storage/local/disk.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import {dirname, join} from '../../storage/location.js';
import type {PendingUpload} from '../../storage/s3/messages.js';
import {outputDirectory} from '../../storage/transaction.js';
import {commitToBucket} from '../bucket.js';
import {tryCleanUp} from '../clean-up.js';
import {refuseNonFinite} from '../non-finite.js';
import {requireNoInputIn} from '../overlap.js';
import {limitPermissions} from '../permissions.js';
import {placementsOf} from '../placement.js';
import {withQuantisationError} from '../quantisation-error.js';
import type {WriteReport} from '../write.js';
import type {PlanDirectory} from './directory.js';
import {fingerprint} from './fingerprint.js';
import {type PartRecord, findingsIn, readPlanRecord, writePlanRecord} from './records.js';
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

export const readResult = (directory: PlanDirectory): PlanResult =>
	readPlanRecord(directory.record('result')) as PlanResult;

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
	const records = [...partRecordsOf(saved, directory)];
	const findings = records.flatMap(record => [...findingsIn(record)]);
	const warnings = refuseNonFinite(findings, writing);
	const digests = new Map(findings.filter(each => each.kind === 'sha256').map(({name, digest}) => [name, digest]));
	const notes = writesToBucket(writing)
		? await commitUploads(saved.plan, writing, {digests, uploads: records.flatMap(record => record.uploads ?? [])})
		: await commitFiles(saved.plan, writing, {digests, directory});
	return {
		kind: 'write',
		report: withQuantisationError(writing.report, findings),
		later: [...notes, ...warnings],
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

/** The SHA-256 of each output that a manifest lists, by name. */
type Digests = Map<string, string>;

/** Writes the manifests and puts every file in place. If that fails, the parts' work is kept for the next try. */
async function commitFiles(
	plan: Plan,
	{destination, shape, overwrite, inputs}: Writing,
	{digests, directory}: {digests: Digests; directory: PlanDirectory},
): Promise<string[]> {
	// The commit goes through an ordinary staging directory, which locks the destination and survives a kill.
	const home = dirname(directory.path);
	const notes = recoverStagings(home, destination);
	const staging = createStaging(home, destination);
	const staged = join(staging.path, outputDirectory);
	try {
		await writeManifests(plan, directory.output, digests);
		const names = plan.outputs.map(({name}) => name);
		const placements = placementsOf(destination, {shape, names, overwrite, inputs});
		requireNoInputIn(placements.map(({target}) => target), inputs);
		rename(directory.output, staged);
		for (const {staged: name, target} of placements) {
			limitPermissions(join(staging.path, name), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	} catch (error) {
		tryCleanUp(() => {
			rollBack(staging.path, {evenIfPlaced: true});
			rename(staged, directory.output);
		});
		tryCleanUp(staging.discard);
		throw error;
	}

	return [...notes, ...tryCleanUp(staging.discard)];
}

async function commitUploads(
	plan: Plan,
	writing: Writing,
	{digests, uploads}: {digests: Digests; uploads: PendingUpload[]},
): Promise<string[]> {
	const manifests = plan.outputs.filter(output => isManifest(output));
	const write = async (staging: string): Promise<void> =>
		writeManifests({...plan, outputs: manifests}, staging, digests);
	return commitToBucket(writing, manifests, write, uploads);
}
