import {messageOf} from '../core/errors.js';
import {namedLogsOf} from '../runs/logs/request.js';
import {type RunState, runStateOf, sizeOf} from '../runs/outlook.js';
import {commonMetricName, latestMetrics} from '../runs/ranking.js';
import {openRun} from '../runs/read-run.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {mainRows} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {isUnfinished} from '../runs/status.js';
import {standingOf} from '../runs/summary.js';
import {findAllRuns} from '../runs/sweep.js';
import {readMetrics} from '../saves/metrics.js';
import {basename, relative} from '../storage/location.js';
import {type Resolved, defineCommand} from './define/command.js';
import {type SaveResult, saveResult} from './list.js';
import {metricOptions, runDirectory, runOptions} from './shared/options.js';

export type RunResult = {
	name: string;
	path: string;
	/** `idle` means that there are too few saves to tell. */
	state: RunState;
	step: number | null;
	saves: number;
	bytes: number;
	modified: string | null;
	/** The latest value of each metric. */
	metrics: Record<string, number>;
	metric: string | null;
	mode: 'min' | 'max' | null;
	best: SaveResult | null;
	/** Those in which the runs differ. */
	hyperparameters: Record<string, string | number | boolean>;
};

const options = {
	dir: {...runDirectory, help: 'a directory with runs at any depth below it'},
	...metricOptions,
	stallAfter: runOptions.stallAfter,
	logs: {...runOptions.logs, help: 'a folder that has each run\'s log under that run\'s name'},
};

export const runsCommand = defineCommand({
	name: 'runs',
	summary: 'Compare the runs of a sweep, best first',
	arguments: ['dir'],
	options,
	examples: [
		'ckptop runs sweep',
		'ckptop runs lightning_logs --metric val_acc',
		'ckptop runs sweep --json | jq -r \'min_by(.metrics.eval_loss).path\'',
	],
	async run(options, context): Promise<RunResult[]> {
		const {dir} = options;
		const {paths, gap, uncounted} = await findAllRuns(dir);
		if (paths.length === 0) {
			// This throws if the directory cannot be read, or is one checkpoint.
			await requireRoot(dir);
			const partlySearched = `No run was found in the part of ${dir} that was searched.`;
			context.note(gap === undefined ? `${dir} holds no runs.` : partlySearched);
		}

		if (uncounted !== undefined) {
			context.note(uncounted);
		}

		context.warn(gap);
		const results: RunResult[] = [];
		for (const path of paths) {
			context.signal.throwIfAborted();
			try {
				// eslint-disable-next-line no-await-in-loop -- One run's metadata at a time is held in memory.
				results.push(await describeRun(path, options));
			} catch (error) {
				context.warn(`${path} was left out: ${messageOf(error)}`);
			}
		}

		return bestFirst(withDifferences(results));
	},
});

async function describeRun(path: string, {dir, ...choice}: Resolved<typeof options>): Promise<RunResult> {
	const run = await openRun(await findRoot(path), {...choice, logs: namedLogsOf(path, dir, choice.logs)});
	const standing = await standingOf(run, choice.stallAfter);
	const {rows, metric, best} = run;
	const {cadence} = standing;
	const finished = rows.filter(({status, isAbandoned}) => !isUnfinished(status) && !isAbandoned);
	const newest = mainRows(finished).findLast(({save}) => save.metadata?.format)?.save;
	return {
		name: relative(dir, path) || basename(dir),
		path,
		state: runStateOf(standing),
		step: finished.map(({save}) => stepOf(save)).findLast(step => step !== undefined) ?? null,
		saves: rows.length,
		bytes: sizeOf(rows),
		modified: cadence.lastTime === undefined ? null : new Date(cadence.lastTime).toISOString(),
		metrics: latestMetrics(mainRows(rows)),
		metric: metric?.name ?? null,
		mode: metric?.mode ?? null,
		best: best ? saveResult(best) : null,
		hyperparameters: (newest && readMetrics(newest.path).hyperparameters) ?? {},
	};
}

/** A run that records no hyperparameters says nothing of how the others differ. */
function withDifferences(runs: RunResult[]): RunResult[] {
	const recorded = runs.map(({hyperparameters}) => hyperparameters).filter(each => Object.keys(each).length > 0);
	const differs = ([name, value]: [string, unknown]): boolean => recorded.some(other => other[name] !== value);
	return runs.map(run => {
		const differences = Object.entries(run.hyperparameters).filter(entry => differs(entry));
		return {...run, hyperparameters: Object.fromEntries(differences)};
	});
}

/** By each run's best value of the metric that most go by. Runs without one come last. */
function bestFirst(runs: RunResult[]): RunResult[] {
	const metric = commonMetricName(runs.map(run => run.metric)) ?? '';
	const costOf = ({metric: own, mode, best}: RunResult): number => {
		const value = own === metric ? best?.metrics[metric] : undefined;
		return value === undefined ? Number.MAX_VALUE : (mode === 'max' ? -value : value);
	};

	return runs.toSorted((a, b) => costOf(a) - costOf(b));
}
