import {messageOf} from '../core/errors.js';
import {type RunState, cadenceOf, pointsOf, runStateOf, sizeOf} from '../runs/outlook.js';
import {latestMetrics} from '../runs/ranking.js';
import {openRun} from '../runs/read-run.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {mainRows} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {isUnfinished} from '../runs/status.js';
import {findRuns} from '../runs/sweep.js';
import {basename, relative} from '../storage/location.js';
import {type Resolved, defineCommand} from './define/command.js';
import {type SaveResult, saveResult} from './list.js';
import {metricOptions, runDirectory, runOptions} from './shared/options.js';

export type RunResult = {
	name: string;
	path: string;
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
};

const options = {
	dir: {...runDirectory, help: 'a directory with runs at any depth below it'},
	...metricOptions,
	stallAfter: runOptions.stallAfter,
};

export const runsCommand = defineCommand({
	name: 'runs',
	summary: 'Compare the runs of a sweep',
	arguments: ['dir'],
	options,
	examples: [
		'ckptop runs sweep',
		'ckptop runs lightning_logs --metric val_acc',
		'ckptop runs sweep --json | jq -r \'min_by(.metrics.eval_loss).path\'',
	],
	async run(options, context): Promise<RunResult[]> {
		const {dir} = options;
		const {paths, isPartial} = await findRuns(dir);
		if (paths.length === 0) {
			// This throws if the directory cannot be read, or is one checkpoint.
			await requireRoot(dir);
			context.note(`${dir} holds no runs.`);
		}

		if (isPartial) {
			context.warn(`${dir} has too many directories to search them all. Give one that is closer to the runs.`);
		}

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

		return results;
	},
});

async function describeRun(path: string, {dir, ...choice}: Resolved<typeof options>): Promise<RunResult> {
	const {rows, metric} = await openRun(await findRoot(path), choice);
	const cadence = cadenceOf(pointsOf(rows));
	const finished = rows.filter(({status, isAbandoned}) => !isUnfinished(status) && !isAbandoned);
	const best = rows.find(({isBest}) => isBest);
	return {
		name: relative(dir, path) || basename(dir),
		path,
		state: runStateOf({rows, cadence, stallSeconds: choice.stallAfter, now: Date.now()}),
		step: finished.map(({save}) => stepOf(save)).findLast(step => step !== undefined) ?? null,
		saves: rows.length,
		bytes: sizeOf(rows),
		modified: cadence.lastTime === undefined ? null : new Date(cadence.lastTime).toISOString(),
		metrics: latestMetrics(mainRows(rows)),
		metric: metric?.name ?? null,
		mode: metric?.mode ?? null,
		best: best ? saveResult(best) : null,
	};
}
