// The --slurm and --save-plan forms of the writers and of verify.
import {join} from 'shlex';
import {UsageError, UserError} from '../../core/errors.js';
import {formatSize, plural} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import type {Plan} from '../../engine/plan.js';
import {type Split, defaultParts, splitPlan} from '../../engine/split.js';
import {verifyCheckpoint} from '../../models/examine/verify.js';
import {memoryForTensors} from '../../output/headroom.js';
import {PlanDirectory} from '../../output/parts/directory.js';
import {type Launch, launchPlan} from '../../output/parts/launch.js';
import {type SavedPlan, directoryOf} from '../../output/parts/saved-plan.js';
import {realPath} from '../../storage/files.js';
import {requireLocal} from '../../storage/local/disk.js';
import * as path from '../../storage/location.js';
import {idsOf, requireSlurm} from '../../output/slurm/client.js';
import {followJobs} from '../../output/slurm/follow.js';
import type {ReviewRequest} from '../../output/write.js';
import {stateDirectory} from '../../runs/ledger/directory.js';
import type {
	JsonFlag, ReadFlags, SourceFlags, WriteFlags,
} from '../flags/common.js';
import {columns} from '../output/columns.js';
import {note, printResult, warn} from '../output/print.js';
import {printFinished} from '../output/finished.js';
import type {SplitFlags} from '../flags/parts.js';
import {printVerdict} from '../output/verdict.js';
import {type ReviewedConversion, printWritten} from '../output/written.js';
import {withControl} from './control.js';

type Flags = JsonFlag & ReadFlags & SplitFlags;

type VerifyFlags = Flags & SourceFlags & {statistics?: boolean};

type Planner = (control: Control, heldBytes: ReviewRequest['heldBytes']) => Promise<ReviewedConversion>;

/** Where the plan is saved, and the memory that each part needs. */
type Site = {home: string; memory: number};

export async function writeInParts(
	{phase, sources}: Pick<SavedPlan, 'phase' | 'sources'>,
	planWriter: Planner,
	flags: WriteFlags & SplitFlags,
): Promise<void> {
	await withScheduler(flags, async control => {
		const {job: {plan, shape}, review, report} = await planWriter(control, heldBytes);
		const {destination, inputs, summary} = review;
		if (flags.planHome !== undefined && !path.isUrl(destination)) {
			throw new UsageError('--plan-home belongs to verify and to buckets. This plan is saved beside its output.');
		}

		const home = path.isUrl(destination) ? planHomeOf(flags) : review.home;
		const split = splitAsAsked(plan, flags);
		report.details = {...report.details, parts: sharesOf(split)};
		if (flags.dryRun) {
			printWritten({report: {...report, lines: [...describeShares(split), ...report.lines]}, later: []}, flags);
			return;
		}

		const overwrite = flags.overwrite ?? false;
		const purpose = {kind: 'write' as const, destination, shape, overwrite, inputs, report};
		const saved = {plan, split, phase, sources, purpose, startedAt: performance.timeOrigin};
		await launch(saved, {home, memory: summary.memory_needed}, flags, control);
	});
}

export async function verifyInParts(source: string, flags: VerifyFlags): Promise<void> {
	const {key, manifest, statistics} = flags;
	await withScheduler(flags, async control => {
		let plan: Plan | undefined;
		const verdict = await verifyCheckpoint(source, {
			key,
			manifest,
			async run(wanted) {
				plan = wanted;
			},
		}, control);
		// Damage to the structure gives a verdict before any tensor is read.
		if (!plan) {
			printVerdict(verdict, flags);
			return;
		}

		const home = planHomeOf(flags);
		if (path.isWithin(home, realPath(verdict.path))) {
			const message = `${home} lies inside the checkpoint, which is only read. Choose another --plan-home.`;
			throw new UserError('destination-overlaps-input', message, {path: home});
		}

		const tensors = plan.measurements.flatMap(each => each.kind === 'scan' ? [each.tensor] : []);
		const saved = {
			plan,
			split: splitAsAsked(plan, flags),
			phase: 'verify',
			sources: [source],
			purpose: {kind: 'verify' as const, source, key, manifest, statistics},
			startedAt: performance.timeOrigin,
		};
		await launch(saved, {home, memory: memoryForTensors(tensors, flags.jobs)}, flags, control);
	});
}

function planHomeOf({planHome = path.join(stateDirectory(), 'plans')}: SplitFlags): string {
	requireLocal(planHome, '--plan-home');
	return realPath(planHome);
}

async function withScheduler(flags: Flags, work: (control: Control) => Promise<void>): Promise<void> {
	if (flags.slurm) {
		requireSlurm();
	}

	await withControl(flags, work);
}

/** The disk space that an unfinished attempt holds, which this one will reuse or free. */
function heldBytes(home: string, destination: string): number {
	return PlanDirectory.allFor(home, destination).reduce((sum, directory) => sum + directory.outputBytes(), 0);
}

function splitAsAsked(plan: Plan, {parts}: SplitFlags): Split {
	const split = splitPlan(plan, parts ?? defaultParts);
	if (split.parts.length < (parts ?? 0)) {
		const unit = plan.outputs.length > 0 ? 'writes whole files' : 'checks whole checksums';
		warn(`There is work for only ${plural(split.parts.length, 'part')}, not ${parts}, since a part ${unit}.`);
	}

	return split;
}

async function launch(saved: SavedPlan, {home, memory}: Site, flags: Flags, control: Control): Promise<void> {
	control.signal?.throwIfAborted();
	const directory = directoryOf(saved, home);
	const launched = await launchPlan(saved, directory, flags.slurm ? {...flags, memory} : undefined);
	for (const warning of launched.warnings) {
		warn(warning);
	}

	const {jobs, missing} = launched;
	const summary = describeLaunch(saved.split, launched);
	// After a signal, following the jobs is what cancels them, so that happens even with --detach.
	if (jobs && flags.slurm && (!flags.detach || control.signal?.aborted)) {
		note(summary);
		printFinished(await followJobs({saved, directory, jobs}, control), flags, directory);
		return;
	}

	const result = {
		...saved.purpose.kind === 'write' ? {dst: saved.purpose.report.dst} : {path: saved.purpose.source},
		plan: directory.path,
		parts: sharesOf(saved.split),
		missing,
		job_ids: jobs && idsOf(jobs),
	};
	printResult(result, flags.json, () => [summary, ...describeNextSteps(saved.split, launched, directory)]);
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

function describeNextSteps({parts}: Split, {jobs}: Launch, directory: PlanDirectory): string[] {
	const finish = `  ${join(['ckptop', 'finish', directory.path])}`;
	if (jobs) {
		return ['When they have ended, this prints the result and removes the logs:', finish];
	}

	const range = `from 0 to ${parts.length - 1}`;
	return [
		`Run the first command for each PART ${range}, anywhere and in any order, and then the second:`,
		`  ${join(['ckptop', 'run-part', directory.path])} PART`,
		finish,
	];
}

function sharesOf({parts}: Split): Array<{files: number; bytes: number}> {
	return parts.map(({outputs, bytes}) => ({files: outputs.length, bytes}));
}

function describeShares(split: Split): string[] {
	const rows = sharesOf(split).map(({files, bytes}, part) =>
		['', `part ${part}`, plural(files, 'file'), formatSize(bytes)]);
	return columns(rows, [2, 3]);
}
