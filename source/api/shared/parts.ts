// The writers and verify, done in parts: under Slurm, or as a saved plan for another scheduler.
import {environment, withEnvironment} from '../../core/environment.js';
import {UsageError, UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';
import type {Plan} from '../../engine/plan.js';
import {type Split, defaultParts, splitPlan} from '../../engine/split.js';
import {verifyWithDigests} from '../../models/examine/digests.js';
import type {Verdict} from '../../models/examine/verify.js';
import {tryCleanUp} from '../../output/clean-up.js';
import {memoryForTensors} from '../../output/headroom.js';
import {PlanDirectory} from '../../output/parts/directory.js';
import type {PlanResult} from '../../output/parts/finish.js';
import {type Launch, launchPlan} from '../../output/parts/launch.js';
import {type SavedPlan, directoryOf} from '../../output/parts/saved-plan.js';
import {idsOf, requireSlurm} from '../../output/slurm/client.js';
import {followJobs} from '../../output/slurm/follow.js';
import {stateDirectory} from '../../runs/ledger/directory.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {realPath, remove} from '../../storage/files.js';
import {requireLocal} from '../../storage/local/disk.js';
import {isWithin, join} from '../../storage/location.js';
import type {Context, Launched, Resolved} from '../define/command.js';
import {withoutSettings} from '../define/settings.js';
import type {readOptions} from './options.js';
import {type SplitOptions, sbatchWords} from './split-options.js';
import {
	type WriteJob, type WriteOptions, type WriteResult, planWrite, writeResult,
} from './write.js';

type PartsOptions = SplitOptions & Resolved<typeof readOptions>;

export async function writeInParts(
	job: WriteJob,
	options: WriteOptions,
	context: Context,
): Promise<WriteResult | Launched> {
	assertSchedulerPresent(options);
	const {conversion: {plan, shape}, review, report} = await planWrite(job, {...options, heldBytes}, context);
	const {destination, inputs, summary} = review;
	const {isRemote} = capabilitiesOf(destination);
	if (options.planHome !== undefined && !isRemote) {
		const reason = 'This plan is saved beside its output.';
		throw new UsageError(`${mention('planHome')} belongs to verify and to buckets. ${reason}`);
	}

	const home = isRemote ? planHomeOf(options) : review.home;
	const split = splitAsAsked(plan, options, context);
	report.details = {...report.details, parts: sharesOf(split)};
	if (options.dryRun) {
		return writeResult({report, later: [], dryRun: true}, context);
	}

	const {overwrite = false, allow} = options;
	const purpose = {kind: 'write' as const, destination, shape, overwrite, allow, inputs, report};
	const saved = {plan, split, phase: job.phase, sources: job.sources, purpose, startedAt: context.startedAt};
	return await launch(saved, {home, memory: summary.memory_needed}, options, context) as WriteResult | Launched;
}

export async function verifyInParts(
	source: string,
	options: PartsOptions & {key?: string; manifest?: string; statistics?: boolean},
	context: Context,
): Promise<Verdict | Launched> {
	assertSchedulerPresent(options);
	const {key, manifest, statistics} = options;
	let plan: Plan | undefined;
	const {verdict} = await verifyWithDigests(source, {
		key,
		manifest,
		async run(wanted) {
			plan = wanted;
		},
	}, context.control());
	// Damage to the structure gives a verdict before any tensor is read.
	if (!plan) {
		return resultOfPlan({kind: 'verify', verdict, statistics}, undefined, context) as Verdict;
	}

	const home = planHomeOf(options);
	if (isWithin(home, realPath(verdict.path))) {
		const advice = `Choose another ${mention('planHome')}.`;
		const message = `${home} lies inside the checkpoint, which is only read. ${advice}`;
		throw new UserError('destination-overlaps-input', message, {path: home});
	}

	const tensors = plan.measurements.flatMap(each => each.kind === 'scan' ? [each.tensor] : []);
	const saved = {
		plan,
		split: splitAsAsked(plan, options, context),
		phase: 'verify',
		sources: [source],
		purpose: {kind: 'verify' as const, source, key, manifest, statistics},
		startedAt: context.startedAt,
	};
	const memory = memoryForTensors(tensors, options.jobs);
	return await launch(saved, {home, memory}, options, context) as Verdict | Launched;
}

/** A finished plan's result, as its command would have given it. `spent` is then removed. */
export function resultOfPlan(
	result: PlanResult,
	spent: PlanDirectory | undefined,
	context: Context,
): WriteResult | Verdict {
	context.warn(...tryCleanUp(() => {
		if (spent) {
			remove(spent.path);
		}
	}));
	if (result.kind === 'write') {
		return writeResult(result, context);
	}

	const {verdict, statistics} = result;
	context.warn(...verdict.warnings);
	return statistics ? verdict : {...verdict, statistics: undefined};
}

function planHomeOf({planHome = join(stateDirectory(), 'plans')}: SplitOptions): string {
	requireLocal(planHome, mention('planHome'));
	return realPath(planHome);
}

function assertSchedulerPresent({slurm}: SplitOptions): void {
	if (slurm) {
		requireSlurm();
	}
}

/** The disk space that an unfinished attempt holds, which this one will reuse or free. */
function heldBytes(home: string, destination: string): number {
	return PlanDirectory.allFor(home, destination).reduce((sum, directory) => sum + directory.outputBytes(), 0);
}

function splitAsAsked(plan: Plan, {parts}: SplitOptions, {warn}: Context): Split {
	const split = splitPlan(plan, parts ?? defaultParts);
	if (split.parts.length < (parts ?? 0)) {
		const unit = plan.outputs.length > 0 ? 'writes whole files' : 'checks whole checksums';
		warn(`There is work for only ${plural(split.parts.length, 'part')}, not ${parts}, since a part ${unit}.`);
	}

	return split;
}

/** `home` is where the plan is saved, and `memory` is what each part needs. */
async function launch(
	saved: SavedPlan,
	{home, memory}: {home: string; memory: number},
	options: PartsOptions,
	context: Context,
): Promise<WriteResult | Verdict | Launched> {
	context.signal.throwIfAborted();
	const directory = directoryOf(saved, home);
	const sbatchArgs = options.sbatchArgs?.flatMap(text => sbatchWords(text));
	const launched = await withEnvironment({...environment(), ...withoutSettings}, async () =>
		launchPlan(saved, directory, options.slurm ? {...options, sbatchArgs, memory} : undefined));
	const {jobs, missing, warnings} = launched;
	context.warn(...warnings);
	const summary = describeLaunch(saved.split, launched);
	// After a signal, following the jobs is what cancels them, so that happens even with `detach`.
	if (jobs && options.slurm && (!options.detach || context.signal.aborted)) {
		context.note(summary);
		return resultOfPlan(await followJobs({saved, directory, jobs}, context.control()), directory, context);
	}

	return {
		...saved.purpose.kind === 'write' ? {dst: saved.purpose.report.dst} : {path: saved.purpose.source},
		plan: directory.path,
		parts: sharesOf(saved.split),
		missing,
		job_ids: jobs && idsOf(jobs),
		summary,
	};
}

function describeLaunch({parts}: Split, {jobs, missing, wasRunning}: Launch): string {
	const done = parts.length - missing.length;
	const work = `${plural(parts.length, 'part')}${done > 0 ? ` (${done} already done)` : ''}`;
	if (!jobs) {
		return `Saved a plan of ${work}.`;
	}

	const ids = `${jobs.array === undefined ? '' : `array ${jobs.array} and `}finishing job ${jobs.finish}`;
	return wasRunning ? `Slurm is already running these ${work}: ${ids}.` : `Submitted ${work} to Slurm: ${ids}.`;
}

function sharesOf({parts}: Split): Launched['parts'] {
	return parts.map(({outputs, bytes}) => ({files: outputs.length, bytes}));
}
