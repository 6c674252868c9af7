import type {Control} from '../engine/control.js';
import {outputBytes, planBytes} from '../engine/plan.js';
import {writePlan} from '../engine/run.js';
import type {Conversion} from '../operations/conversion.js';
import {realPath} from '../storage/files.js';
import {createStaging, recoverStagings} from '../storage/local/staging.js';
import {join} from '../storage/location.js';
import {outputDirectory} from '../storage/transaction.js';
import {grouped, listSome} from '../text/format.js';
import {type Guards, memoryNeeded, requireDisk, requireMemory} from './headroom.js';
import {inputPaths, requireApart, requireNoInputIn} from './inputs.js';
import {limitPermissions} from './permissions.js';
import {leftoverWarnings, placementsOf} from './placement.js';
import {findStagingHome} from './staging-home.js';

export type WriteRequest = Guards & {
	/** The inputs as users named them. */
	sources: string[];
	destination: string;
	overwrite?: boolean;
	dryRun?: boolean;
	/** Disk that an unfinished run holds, and that this one will reuse or free. */
	heldBytes?: (home: string, destination: string) => number;
};

/** A job that has passed every guard. */
export type Review = {
	/** A real path. */
	destination: string;
	/** Where the staging directory goes. */
	home: string;
	/** The files and directories that the job reads. */
	inputs: string[];
	warnings: string[];
	summary: {tensors: number; bytes: number; files: Array<{name: string; bytes: number}>; memory_needed: number; memory_available: number; disk_free: number};
};

/** What a writer tells of its job when it is done. `lines` are for people, and `details` for the JSON. */
export type Report = Pick<Review, 'summary' | 'warnings'> & {dst: string; details: Conversion['details']; lines: string[]};

/** Applies the guards. Unless it is a dry run, it first clears up after any writer that was killed there. */
export function reviewConversion(job: Conversion, request: WriteRequest): Review {
	const destination = realPath(request.destination);
	const names = job.plan.outputs.map(output => output.name);
	const inputs = inputPaths(job, request.sources);
	requireApart(destination, inputs);
	const {home, isAmongCheckpoints} = findStagingHome(destination, job.shape === 'files');
	const recovered = request.dryRun ? [] : recoverStagings(home, destination);
	const memory = memoryNeeded(job, request.jobs);
	try {
		const placements = placementsOf(destination, {shape: job.shape, names, overwrite: request.overwrite ?? false});
		requireNoInputIn(placements.map(({target}) => target), inputs);
		return {
			destination,
			home,
			inputs,
			warnings: [
				...recovered,
				...job.warnings,
				...(isAmongCheckpoints ? [`${destination} lies among a trainer's checkpoints. The trainer may count it as one, and then delete it or a real one.`] : []),
				...(job.shape === 'files' ? leftoverWarnings(destination, names) : []),
			],
			summary: {
				tensors: job.tensors,
				bytes: planBytes(job.plan),
				files: job.plan.outputs.map(output => ({name: output.name, bytes: outputBytes(output)})),
				memory_needed: memory,
				memory_available: requireMemory(memory, request),
				disk_free: requireDisk(destination, job.plan, request, request.heldBytes?.(home, destination)),
			},
		};
	} catch (error) {
		// That something was put back may be the very reason for the refusal.
		(error as Error).message = [...recovered, (error as Error).message].join('\n');
		throw error;
	}
}

/** Writes a reviewed job beside its destination and renames it into place. Returns the warnings that came of the data. */
export async function writeConversion({plan, shape}: Conversion, {destination, home, inputs}: Review, {phase, overwrite = false}: {phase: string; overwrite?: boolean}, control: Control): Promise<string[]> {
	const overflows = new Map<string, number>();
	const staging = createStaging(home, destination);
	try {
		await writePlan(plan, control, {
			phase,
			directory: join(staging.path, outputDirectory),
			onFinding(finding) {
				if (finding.kind === 'overflow') {
					overflows.set(finding.tensor, (overflows.get(finding.tensor) ?? 0) + finding.count);
				}
			},
		});
		control.signal?.throwIfAborted();
		// Hours may have passed, so what is there now is judged afresh.
		const placements = placementsOf(destination, {shape, names: plan.outputs.map(output => output.name), overwrite});
		for (const {staged, target} of placements) {
			limitPermissions(join(staging.path, staged), {sources: inputs, destination: target});
		}

		await staging.commit(placements);
	} catch (error) {
		for (const message of tryCleanUp(staging.discard)) {
			(error as Error).message += `\n${message}`;
		}

		throw error;
	}

	return [...overflowWarnings(overflows), ...tryCleanUp(staging.discard)];
}

export function overflowWarnings(overflows: Map<string, number>): string[] {
	const count = [...overflows.values()].reduce((sum, each) => sum + each, 0);
	return count > 0 ? [`${grouped(count)} of the values overflowed and became Inf, in ${listSome([...overflows.keys()].toSorted())}.`] : [];
}

// A failure to tidy up must neither hide the first error nor turn a finished job into a failed one. The next run tidies up instead.
export function tryCleanUp(tidy: () => void): string[] {
	try {
		tidy();
		return [];
	} catch (error) {
		return [(error as Error).message];
	}
}
