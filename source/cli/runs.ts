import process from 'node:process';
import type {Command} from 'commander';
import {messageOf} from '../core/errors.js';
import {type RunState, cadenceOf, pointsOf, runStateOf, sizeOf} from '../runs/outlook.js';
import {type Metric, latestMetrics} from '../runs/ranking.js';
import {openRun} from '../runs/read-run.js';
import {findRoot, requireRoot} from '../runs/root.js';
import {type Row, mainRows, rowJson} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {isUnfinished} from '../runs/status.js';
import {findRuns} from '../runs/sweep.js';
import {formatAge, formatNumber} from '../runs/wording.js';
import {basename, relative} from '../storage/location.js';
import {formatSize} from '../core/text.js';
import {type JsonFlag, path} from './flags/common.js';
import {type MetricFlags, type RunFlags, addMetricFlags, addStallFlag} from './flags/run.js';
import {columns} from './output/columns.js';
import {note, printResult, warn} from './output/print.js';

type Flags = JsonFlag & RunFlags & MetricFlags;

type RunReport = {
	name: string;
	path: string;
	state: RunState;
	step: number | undefined;
	saveCount: number;
	bytes: number;
	lastSaveAt: number | undefined;
	metric: Metric | undefined;
	metrics: Record<string, number>;
	best: Row | undefined;
};

export const examples = [
	'ckptop runs sweep',
	'ckptop runs lightning_logs --metric val_acc',
	'ckptop runs sweep --json | jq -r \'min_by(.metrics.eval_loss).path\'',
];

export function define(command: Command): void {
	addMetricFlags(addStallFlag(command))
		.argument('[dir]', 'a directory with runs at any depth below it', path, process.cwd())
		.action(runs);
}

async function runs(directory: string, flags: Flags): Promise<void> {
	const {paths, isPartial} = await findRuns(directory);
	if (paths.length === 0) {
		// This throws if the directory cannot be read, or is one checkpoint.
		await requireRoot(directory);
		note(`${directory} holds no runs.`);
	}

	if (isPartial) {
		warn(`${directory} has too many directories to search them all. Give one that is closer to the runs.`);
	}

	const reports: RunReport[] = [];
	for (const run of paths) {
		try {
			// eslint-disable-next-line no-await-in-loop -- One run's metadata at a time is held in memory.
			reports.push(await reportOn(run, directory, flags));
		} catch (error) {
			warn(`${run} was left out: ${messageOf(error)}`);
		}
	}

	printResult(reports.map(report => reportJson(report)), flags.json, () => reports.length > 0 ? table(reports) : []);
}

async function reportOn(runPath: string, directory: string, flags: Flags): Promise<RunReport> {
	const {rows, metric} = await openRun(await findRoot(runPath), flags);
	const cadence = cadenceOf(pointsOf(rows));
	const finished = rows.filter(({status, isAbandoned}) => !isUnfinished(status) && !isAbandoned);
	return {
		name: relative(directory, runPath) || basename(directory),
		path: runPath,
		state: runStateOf({rows, cadence, stallSeconds: flags.stallAfter, now: Date.now()}),
		step: finished.map(({save}) => stepOf(save)).findLast(step => step !== undefined),
		saveCount: rows.length,
		bytes: sizeOf(rows),
		lastSaveAt: cadence.lastTime,
		metric,
		metrics: latestMetrics(mainRows(rows)),
		best: rows.find(({isBest}) => isBest),
	};
}

function reportJson({name, path, state, step, saveCount, bytes, lastSaveAt, metric, metrics, best}: RunReport) {
	return {
		name,
		path,
		state,
		step: step ?? null,
		saves: saveCount,
		bytes,
		modified: lastSaveAt === undefined ? null : new Date(lastSaveAt).toISOString(),
		metrics,
		metric: metric?.name ?? null,
		mode: metric?.mode ?? null,
		best: best ? rowJson(best) : null,
	};
}

function table(reports: RunReport[]): string[] {
	const names = reports.flatMap(report => report.metric?.name ?? []);
	const countOf = (name: string): number => names.filter(other => other === name).length;
	const [metric = 'loss'] = names.toSorted((a, b) => countOf(b) - countOf(a));
	const cells = reports.map(report => {
		const {name, state, step, saveCount, bytes, lastSaveAt, metrics} = report;
		const age = lastSaveAt === undefined ? '' : formatAge(Date.now() - lastSaveAt);
		const best = report.metric?.name === metric ? report.best : undefined;
		const values = [metrics[metric], best?.metrics?.[metric]].map(value => formatNumber(value, 4));
		const counts = [step ?? '', saveCount].map(String);
		return [name, state, ...counts, formatSize(bytes), age, ...values, best?.save.name ?? ''];
	});
	const headings = ['RUN', 'STATE', 'STEP', 'SAVES', 'SIZE', 'AGE', metric.toUpperCase(), 'BEST', ''];
	return columns([headings, ...cells], [2, 3, 4, 5, 6, 7]);
}
