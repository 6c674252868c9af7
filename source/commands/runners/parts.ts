// The --slurm and --save-plan forms of the writers and of verify.
import path from 'node:path';
import {join} from 'shlex';
import {UserError} from '../../checkpoint/errors.js';
import {formatSize, plural} from '../../text/format.js';
import type {Control} from '../../engine/control.js';
import type {Plan} from '../../engine/plan.js';
import {type Split, splitPlan} from '../../engine/split.js';
import {verifyCheckpoint} from '../../operations/verify.js';
import {memoryForTensors} from '../../destination/headroom.js';
import {PlanDirectory} from '../../cluster/parts/directory.js';
import {type Launch, launchPlan} from '../../cluster/parts/launch.js';
import {type SavedPlan, directoryOf} from '../../cluster/parts/saved-plan.js';
import {isWithin, realPathOf} from '../../storage/paths.js';
import {idsOf, requireSlurm} from '../../cluster/slurm/client.js';
import {followJobs} from '../../cluster/slurm/follow.js';
import type {WriteRequest} from '../../destination/write.js';
import {stateDirectory} from '../../state/directory.js';
import {withControl} from './control.js';
import type {
	JsonFlag, ReadFlags, SourceFlags, WriteFlags,
} from '../flags/common.js';
import {
	columns, note, printResult, warn,
} from '../output/print.js';
import {printFinished} from '../output/finished.js';
import {type SplitFlags, defaultParts} from '../flags/parts.js';
import {printVerdict} from '../output/verdict.js';
import {type ReviewedConversion, printWritten} from '../output/written.js';

type Flags = JsonFlag & ReadFlags & SplitFlags;

type Planner = (control: Control, heldBytes: WriteRequest['heldBytes']) => Promise<ReviewedConversion>;

export async function writeInParts({phase, sources}: Pick<SavedPlan, 'phase' | 'sources'>, planWriter: Planner, flags: WriteFlags & SplitFlags): Promise<void> {
	await withScheduler(flags, async control => {
		const {job: {plan, shape}, review: {destination, home, summary}, report} = await planWriter(control, heldBytes);
		const split = splitAsAsked(plan, flags);
		report.details = {...report.details, parts: sharesOf(split)};
		if (flags.dryRun) {
			printWritten({report: {...report, lines: [...describeShares(split), ...report.lines]}, later: []}, flags);
			return;
		}

		const purpose = {
			kind: 'write' as const, destination, shape, overwrite: flags.overwrite ?? false, report,
		};
		await dispatch({
			plan, split, phase, sources, purpose, startedAt: performance.timeOrigin,
		}, {home, memory: summary.memory_needed}, flags, control);
	});
}

export async function verifyInParts(source: string, flags: Flags & SourceFlags & {statistics?: boolean}): Promise<void> {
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
		// A fault in the structure is a verdict without any reading.
		if (!plan) {
			printVerdict(verdict, flags);
			return;
		}

		const home = realPathOf(flags.planHome ?? path.join(stateDirectory(), 'plans'));
		if (isWithin(home, realPathOf(verdict.path))) {
			throw new UserError('uncoded', `${home} lies inside the checkpoint, where nothing may be written. Choose another --plan-home.`);
		}

		const memory = memoryForTensors(plan.probes.flatMap(probe => 'tensor' in probe ? [probe.tensor] : []), flags.jobs);
		const purpose = {
			kind: 'verify' as const, source, key, manifest, statistics,
		};
		await dispatch({
			plan, split: splitAsAsked(plan, flags), phase: 'verify', sources: [source], purpose, startedAt: performance.timeOrigin,
		}, {home, memory}, flags, control);
	});
}

async function withScheduler(flags: Flags, work: (control: Control) => Promise<void>): Promise<void> {
	if (flags.slurm) {
		requireSlurm();
	}

	await withControl(flags, work);
}

const heldBytes = (home: string, destination: string): number => PlanDirectory.allFor(home, destination).reduce((sum, directory) => sum + directory.outputBytes(), 0);

function splitAsAsked(plan: Plan, {parts}: SplitFlags): Split {
	const split = splitPlan(plan, parts ?? defaultParts);
	if (split.parts.length < (parts ?? 0)) {
		warn(`There is work for only ${plural(split.parts.length, 'part')}, not ${parts}, since a part ${plan.outputs.length > 0 ? 'writes whole files' : 'checks whole checksums'}.`);
	}

	return split;
}

async function dispatch(saved: SavedPlan, {home, memory}: {home: string; memory: number}, flags: Flags, control: Control): Promise<void> {
	control.signal?.throwIfAborted();
	const directory = directoryOf(saved, home);
	const launch = await launchPlan(saved, directory, flags.slurm ? {...flags, memory} : undefined);
	for (const warning of launch.warnings) {
		warn(warning);
	}

	const {jobs, missing} = launch;
	const summary = describeLaunch(saved.split, launch);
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
	const finish = `  ${join(['ckptop', 'finish', directory.path])}`;
	printResult(result, flags.json, () => jobs
		? [summary, 'When they have ended, this prints the result and removes the logs:', finish]
		: [summary, `Run the first command for each PART from 0 to ${saved.split.parts.length - 1}, anywhere and in any order, and then the second:`, `  ${join(['ckptop', 'run-part', directory.path])} PART`, finish]);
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

const sharesOf = ({parts}: Split): Array<{files: number; bytes: number}> => parts.map(({outputs, bytes}) => ({files: outputs.length, bytes}));

const describeShares = (split: Split): string[] => columns(sharesOf(split).map(({files, bytes}, part) => ['', `part ${part}`, plural(files, 'file'), formatSize(bytes)]), [2, 3]);
