import type {AllowOptions} from '../core/allow.js';
import type {Control} from '../engine/control.js';
import {outputBytes, planBytes} from '../engine/plan.js';
import {writePlan} from '../engine/run.js';
import type {WorkerFinding} from '../engine/steps.js';
import type {Conversion} from '../models/conversions/conversion.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {realPath} from '../storage/files.js';
import {createStaging, recoverStagings} from '../storage/local/staging.js';
import {join, resolve} from '../storage/location.js';
import {outputDirectory} from '../storage/transaction.js';
import {assertDestinationEmpty, commitToBucket, limitWorkersFor, recoverUploads, refuseOverwrite} from './bucket.js';
import {withTransaction} from './clean-up.js';
import {type Guards, memoryNeeded, requireDisk, requireMemory} from './headroom.js';
import {isNonFinite, refuseNonFinite} from './non-finite.js';
import {inputPaths, requireApart, requireNoInputIn} from './overlap.js';
import {limitPermissions} from './permissions.js';
import {type Outputs, leftoverWarnings, placementsOf} from './placement.js';
import {assertNotProtected} from './protected.js';
import {findStagingHome} from './staging-home.js';

export type ReviewRequest = Guards & AllowOptions & {
	/** The inputs as users named them. */
	sources: string[];
	destination: string;
	/** Inputs that may be read only as text while planning, so that the plan does not list them. */
	config?: string;
	adapterConfig?: string;
	base?: string;
	overwrite?: boolean;
	dryRun?: boolean;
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
	/** Where the staging directory goes. For a bucket, that is the destination. */
	home: string;
	/** The files and directories that the job reads. */
	inputs: string[];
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
export function reviewConversion(job: Conversion, request: ReviewRequest): Review {
	const {plan, shape} = job;
	const {overwrite = false, dryRun} = request;
	const destination = realPath(request.destination);
	const {hasAtomicRename, hasFreeSpace} = capabilitiesOf(destination);
	if (overwrite && !hasAtomicRename) {
		refuseOverwrite(destination);
	}

	const inputs = inputPaths(job, request.sources);
	requireApart(destination, inputs);
	const {home, isAmongCheckpoints} = findStagingHome(destination, shape === 'files');
	const recover = (): string[] =>
		hasAtomicRename ? recoverStagings(home, destination) : recoverUploads({destination, shape});
	const recovered = dryRun ? [] : recover();
	const names = plan.outputs.map(output => output.name);
	const usesBucket = [destination, ...inputs].some(path => capabilitiesOf(path).isRemote);
	const memory = memoryNeeded(job, request.jobs, {usesBucket, destination});
	try {
		if (hasAtomicRename) {
			// A run may hold only a symbolic link to its save, which the real path does not show.
			assertNotProtected(resolve(request.destination), {shape, names});
			const placements = placementsOf(destination, {shape, names, overwrite, inputs});
			const consulted = [request.config, request.adapterConfig, request.base].filter(path => path !== undefined);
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

		const summary = {
			tensors: job.tensors,
			bytes: planBytes(plan),
			files: plan.outputs.map(output => ({name: output.name, bytes: outputBytes(output)})),
			memory_needed: memory,
			memory_available: requireMemory(memory, request),
			disk_free: hasFreeSpace
				? requireDisk(destination, plan, request, request.heldBytes?.(home, destination))
				: Infinity,
		};
		return {destination, home, inputs, warnings, summary, allow: request.allow};
	} catch (error) {
		// What recovery put back may be why the destination is refused, so tell of it first.
		(error as Error).message = [...recovered, (error as Error).message].join('\n');
		throw error;
	}
}

/** Stages a reviewed job's outputs, and commits them. Returns what only writing could bring to light. */
export async function writeConversion(
	{plan, shape}: Conversion,
	review: Review,
	{phase, overwrite = false}: {phase: string; overwrite?: boolean},
	control: Control,
): Promise<{warnings: string[]; findings: WorkerFinding[]}> {
	const {destination} = review;
	const findings: WorkerFinding[] = [];
	const onFinding = (finding: WorkerFinding): void => {
		if (isNonFinite(finding) || finding.kind === 'quantisation') {
			findings.push(finding);
		}
	};

	let warnings: string[] = [];
	const write = async (directory: string): Promise<void> => {
		await writePlan(plan, limitWorkersFor(destination, control), {phase, directory, onFinding});
		control.signal?.throwIfAborted();
		warnings = refuseNonFinite(findings, review);
	};

	const notes = capabilitiesOf(destination).hasAtomicRename
		? await commitToDisk(review, {shape, names: plan.outputs.map(output => output.name), overwrite}, write)
		: await commitToBucket({destination, shape, signal: control.signal}, plan.outputs, write);
	return {warnings: [...warnings, ...notes], findings};
}

async function commitToDisk(
	{destination, home, inputs}: Review,
	outputs: Outputs & {overwrite: boolean},
	write: (directory: string) => Promise<void>,
): Promise<string[]> {
	const staging = createStaging(home, destination);
	return withTransaction(staging, async () => {
		await write(join(staging.path, outputDirectory));
		// Hours may have passed, so what is there now is judged afresh.
		const placements = placementsOf(destination, {...outputs, inputs});
		for (const {staged, target} of placements) {
			limitPermissions(join(staging.path, staged), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	});
}
