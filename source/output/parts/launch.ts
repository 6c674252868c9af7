import path from 'node:path';
import {UserError} from '../../core/errors.js';
import {createStaging, recoverStagings} from '../../storage/local/staging.js';
import {type SlurmJobs, hasSlurm, idsOf} from '../slurm/client.js';
import {type Resources, liveJobs, submitPlan} from '../slurm/submit.js';
import {tryCleanUp} from '../clean-up.js';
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

/** Saves a plan and, given `slurm`, submits its missing parts. It leaves a plan alone whose jobs are running. */
export async function launchPlan(saved: SavedPlan, directory: PlanDirectory, slurm?: Resources): Promise<Launch> {
	const home = path.dirname(directory.path);
	const subject = subjectOf(saved);
	// This locks the plan and not the destination, whose lock the finishing job may need at any moment.
	const key = `${subject} (its plan)`;
	const warnings = recoverStagings(home, key);
	const lock = createStaging(home, key);
	try {
		const running = hasSlurm() ? await runningJobs(directory, subject) : undefined;
		if (running) {
			return {missing: missingParts(saved, directory), warnings, wasRunning: true, jobs: running};
		}

		warnings.push(...await savePlan(saved, directory));
		const missing = missingParts(saved, directory);
		const jobs = slurm && await submitPlan({saved, directory, resources: slurm}, missing);
		return {missing, warnings, wasRunning: false, jobs};
	} catch (error) {
		tryCleanUp(() => {
			directory.removeIfUnused();
		});
		throw error;
	} finally {
		tryCleanUp(lock.discard);
	}
}

/** The running jobs of this plan. Those of another plan for the same subject are a reason to refuse. */
async function runningJobs(own: PlanDirectory, subject: string): Promise<SlurmJobs | undefined> {
	const plans = PlanDirectory.allFor(path.dirname(own.path), subject);
	const jobs = await Promise.all(plans.map(async directory => liveJobs(directory)));
	const others = jobs.find((each, index) => each && plans[index]!.path !== own.path);
	if (others) {
		const advice = `Wait for it, or run: scancel ${idsOf(others).join(' ')}`;
		const message = `Slurm is still working on ${subject}, with other inputs or options. ${advice}`;
		throw new UserError('destination-locked', message, {path: subject, job_ids: idsOf(others)});
	}

	return jobs.find(Boolean);
}
