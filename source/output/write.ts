import type {AllowOptions} from '../core/allow.js';
import {type Control, isInterrupted} from '../engine/control.js';
import type {Journal} from '../engine/journal.js';
import {type Plan, outputBytes, planBytes} from '../engine/plan.js';
import {writePlan} from '../engine/run.js';
import type {WorkerFinding} from '../engine/steps.js';
import type {Conversion} from '../models/conversions/conversion.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {realPath} from '../storage/files.js';
import {recoverStagings} from '../storage/local/staging.js';
import {join, resolve} from '../storage/location.js';
import {outputDirectory} from '../storage/transaction.js';
import {assertDestinationEmpty, limitWorkersFor, recoverUploads, refuseOverwrite} from './bucket.js';
import {withTransaction} from './clean-up.js';
import {
	type RoomRequest, type WorkOrder, isKeptWorkSound, makeRoom, sayWhatIsKept, stageWithJournal,
} from './continuing.js';
import {type Guards, memoryNeeded, requireDisk, requireMemory} from './headroom.js';
import {uploadContinuing} from './kept-uploads.js';
import type {KeptWork} from './kept-work.js';
import {isNonFinite, refuseNonFinite} from './non-finite.js';
import {inputPaths, requireApart, requireNoInputIn} from './overlap.js';
import {limitPermissions} from './permissions.js';
import {leftoverWarnings, placementsOf} from './placement.js';
import {assertNotProtected} from './protected.js';
import {findStagingHome} from './staging-home.js';

export type ReviewRequest = Guards & AllowOptions & RoomRequest & {
	/** The inputs as users named them. */
	sources: string[];
	destination: string;
	/** Inputs that may be read only as text while planning, so that the plan does not list them. */
	config?: string;
	adapterConfig?: string;
	base?: string;
	recipe?: string;
	overwrite?: boolean;
	/** Where the record of unfinished uploads goes. */
	recordsHome: string;
	/** Disk that an unfinished run holds, and that this one will reuse or free. */
	heldBytes?: (home: string, destination: string) => number;
};

export type WriteSummary = {
	tensors: number;
	bytes: number;
	files: Array<{name: string; bytes: number}>;
	memory_needed: number;
	memory_available: number;
	/** Infinity for a bucket, which JSON shows as null. */
	disk_free: number;
};

/** A job that has passed every guard. */
export type Review = AllowOptions & {
	/** A real path or a URL. */
	destination: string;
	/** Where the staging directory goes. For a bucket, it holds only a record. */
	home: string;
	/** The files and directories that the job reads. */
	inputs: string[];
	/** What an interrupted run of the same plan has kept. */
	kept?: KeptWork;
	/** They tell of kept work that was removed. */
	notes: string[];
	warnings: string[];
	summary: WriteSummary;
};

/** The outcome of a conversion. `lines` are for people, and `details` for the JSON. */
export type WriteReport<Details = Record<string, unknown>> = Pick<Review, 'summary' | 'warnings'> & {
	dst: string;
	details: Details;
	lines: string[];
};

/** Applies the guards. Unless it is a dry run, it first clears up after any writer that was killed there. */
export async function reviewConversion(job: Conversion, request: ReviewRequest): Promise<Review> {
	const {plan, shape} = job;
	const {overwrite = false, dryRun} = request;
	const destination = realPath(request.destination);
	const {hasAtomicRename, hasFreeSpace} = capabilitiesOf(destination);
	if (overwrite && !hasAtomicRename) {
		refuseOverwrite(destination);
	}

	const inputs = inputPaths(job, request.sources);
	requireApart(destination, inputs);
	const {home: beside, isAmongCheckpoints} = findStagingHome(destination, shape === 'files');
	const home = hasAtomicRename ? beside : request.recordsHome;
	const roomInBucket = hasFreeSpace ? undefined : await makeRoom(plan, {home, destination}, request, () => Infinity);
	const sparesUploads = roomInBucket?.kept !== undefined;
	const recover = (): string[] =>
		hasAtomicRename ? recoverStagings(home, destination) : recoverUploads({destination, shape, sparesUploads});
	const recovered = dryRun ? [] : recover();
	const names = plan.outputs.map(output => output.name);
	const usesBucket = [destination, ...inputs].some(path => capabilitiesOf(path).isRemote);
	const memory = memoryNeeded(job, request.jobs, {usesBucket, destination});
	try {
		if (hasAtomicRename) {
			// A run may hold only a symbolic link to its save, which the real path does not show.
			assertNotProtected(resolve(request.destination), {shape, names});
			const placements = placementsOf(destination, {shape, names, overwrite, inputs});
			const consulted = [request.config, request.adapterConfig, request.base, request.recipe]
				.filter(path => path !== undefined);
			requireNoInputIn(placements.map(({target}) => target), [...inputs, ...consulted]);
		} else {
			assertDestinationEmpty({destination, shape}, names);
		}

		const warnings = [...recovered, ...job.warnings];
		if (isAmongCheckpoints) {
			warnings.push(`${destination} lies among a trainer's checkpoints. The trainer may count it as one, and `
				+ 'then delete it or a real one.');
		}

		if (shape === 'files') {
			warnings.push(...leftoverWarnings(destination, names));
		}

		const memoryAvailable = requireMemory(memory, request);
		const heldByParts = hasFreeSpace ? request.heldBytes?.(home, destination) ?? 0 : 0;
		const guardDisk = (held: number): number => requireDisk(destination, plan, request, held + heldByParts);
		const {free, kept, notes} = roomInBucket ?? await makeRoom(plan, {home, destination}, request, guardDisk);
		const summary = {
			tensors: job.tensors,
			bytes: planBytes(plan),
			files: plan.outputs.map(output => ({name: output.name, bytes: outputBytes(output)})),
			memory_needed: memory,
			memory_available: memoryAvailable,
			disk_free: free,
		};
		return {destination, home, inputs, kept, notes, warnings, summary, allow: request.allow};
	} catch (error) {
		// What recovery put back may be why the destination is refused, so tell of it first.
		(error as Error).message = [...recovered, (error as Error).message].join('\n');
		throw error;
	}
}

export type StagingRequest = Pick<WorkOrder, 'sources' | 'onNote' | 'onKeep'> & {phase: string; overwrite?: boolean};

/** Stages a reviewed job's outputs, and commits them. Returns what only writing could bring to light. */
export async function writeConversion(
	{plan, shape}: Conversion,
	review: Review,
	{phase, overwrite = false, ...request}: StagingRequest,
	control: Control,
): Promise<{warnings: string[]; findings: WorkerFinding[]; keptBytes: number}> {
	const {destination} = review;
	const findings: WorkerFinding[] = [];
	const onFinding = (finding: WorkerFinding): void => {
		if (isNonFinite(finding) || finding.kind === 'quantisation') {
			findings.push(finding);
		}
	};

	let warnings: string[] = [];
	const write = async (directory: string, journal?: Journal): Promise<void> => {
		await writePlan(plan, limitWorkersFor(destination, control), {phase, directory, journal, onFinding});
		control.signal?.throwIfAborted();
		warnings = refuseNonFinite(findings, review);
	};

	const work = {...review, ...request, command: phase, shape, overwrite, signal: control.signal};
	const {notes, keptBytes} = capabilitiesOf(destination).hasAtomicRename
		? await commitToDisk(plan, work, control, write)
		: await uploadContinuing(plan, work, write);
	return {warnings: [...warnings, ...notes], findings, keptBytes};
}

/** Only an interruption keeps the work. Cancelling or a failure clears it up, with what earlier runs had kept. */
async function commitToDisk(
	plan: Plan,
	work: WorkOrder & Pick<Conversion, 'shape'> & {inputs: string[]; overwrite: boolean},
	control: Control,
	write: (directory: string, journal: Journal) => Promise<void>,
): Promise<{notes: string[]; keptBytes: number}> {
	const {destination, inputs, shape, overwrite} = work;
	const {signal} = control;
	const {staging, journal, isKept} = stageWithJournal(plan, work);
	let isDamaged = false;
	let end = staging.discard;
	const discard = (): void => {
		end();
	};

	const notes = await withTransaction({...staging, discard}, async () => {
		try {
			isDamaged = isKept && !await isKeptWorkSound(journal, plan, work, control);
			if (isDamaged) {
				return;
			}

			await write(join(staging.path, outputDirectory), journal);
		} catch (error) {
			const isSaved = error === signal?.reason && isInterrupted(signal)
				&& await journal.save().then(() => journal.hasSaved, () => false);
			if (isSaved) {
				end = staging.keep;
				sayWhatIsKept(error, journal.savedBytes, plan);
			}

			throw error;
		}

		const names = plan.outputs.map(output => output.name);
		// Hours may have passed, so what is there now is judged afresh.
		const placements = placementsOf(destination, {shape, names, overwrite, inputs});
		for (const {staged, target} of placements) {
			limitPermissions(join(staging.path, staged), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	});
	return isDamaged
		? commitToDisk(plan, {...work, kept: undefined}, control, write)
		: {notes, keptBytes: journal.keptBytes};
}
