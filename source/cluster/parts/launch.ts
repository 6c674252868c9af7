import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import {type SlurmJobs, hasSlurm, idsOf} from '../slurm/client.js';
import {type Resources, liveJobs, submitPlan} from '../slurm/submit.js';
import {tryCleanUp} from '../../destination/write.js';
import {PlanDirectory} from './directory.js';
import {
	type SavedPlan, missingParts, savePlan, subjectOf,
} from './saved-plan.js';

export type Launch = {
	/** The parts that are still to do. */
	missing: number[];
	jobs?: SlurmJobs;
	/** Whether `jobs` are those of an earlier run of the same command. */
	wasRunning: boolean;
	warnings: string[];
};

/** Saves a plan and, given `slurm`, submits what is missing of it. If its jobs are already running, they are left to it. */
export async function launchPlan(saved: SavedPlan, directory: PlanDirectory, slurm: Resources | undefined): Promise<Launch> {
	const home = path.dirname(directory.path);
	const subject = subjectOf(saved);
	// Not the lock on the destination itself, which the finishing job may want at any moment.
	const key = `${subject} (its plan)`;
	const warnings = recoverStagings(home, key);
	const lock = createStaging(home, key);
	try {
		const running = hasSlurm() ? await runningJobs(PlanDirectory.allFor(home, subject), directory, subject) : undefined;
		warnings.push(...running ? [] : await savePlan(saved, directory));
		const missing = missingParts(saved, directory);
		return {
			missing, warnings, wasRunning: running !== undefined, jobs: running ?? (slurm && await submitPlan({saved, directory, resources: slurm}, missing)),
		};
	} catch (error) {
		tryCleanUp(() => {
			directory.removeIfUnused();
		});
		throw error;
	} finally {
		tryCleanUp(lock.discard);
	}
}

async function runningJobs(all: PlanDirectory[], own: PlanDirectory, subject: string): Promise<SlurmJobs | undefined> {
	const jobs = await Promise.all(all.map(async directory => liveJobs(directory)));
	const rival = jobs.find((each, index) => each && all[index]!.path !== own.path);
	if (rival) {
		throw new UserError('uncoded', `Slurm is still working on ${subject}, with other inputs or options. Wait for it, or run: scancel ${idsOf(rival).join(' ')}`);
	}

	return jobs.find(Boolean);
}
