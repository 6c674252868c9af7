// Ranks the saves of a sweep's runs against each other.
import {UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import type {Control} from '../engine/control.js';
import {sep} from '../storage/location.js';
import type {ChoiceOptions} from './choose.js';
import {contentsKeyOf} from './ledger/identity.js';
import {namedLogsOf} from './logs/request.js';
import {type Metric, commonMetricName, rankByMetric, requireKnownScores, requireMetric} from './ranking.js';
import type {OpenRun, RunOptions} from './open-run.js';
import {openRun} from './read-run.js';
import {findRoot} from './root.js';
import type {Row} from './rows.js';

/* eslint-disable no-await-in-loop -- One run is read, and one save verified, at a time. */

/** The best good save of each of the best `count` runs, best first. There may be fewer. */
export async function bestOfSweep(
	{directory, paths}: {directory: string; paths: string[]},
	count: number,
	control: Control,
	{onSkip, onWarning, ...options}: RunOptions & ChoiceOptions & {onWarning: (message: string) => void},
): Promise<Row[]> {
	const runs: OpenRun[] = [];
	for (const path of paths) {
		control.signal?.throwIfAborted();
		const logs = namedLogsOf(path, directory, options.logs);
		runs.push(await openRun(await findRoot(path), {...options, logs, scope: 'all'}));
	}

	const rowsWithRun = runs.flatMap(run => run.rows.filter(row => !row.isAbandoned).map(row => [row, run] as const));
	const runOf = new Map(rowsWithRun);
	const rows = [...runOf.keys()];
	requireKnownScores(rows);
	const metric = requireMetric({root: directory, rows, metric: sharedMetric(runs)});
	// A folder of saves inside a run may be its own by-product, such as an EMA, or a backup.
	const isInner = (path: string): boolean => paths.some(other => path.startsWith(`${other}${sep}`));
	const inner = new Set(runs.filter((_, index) => isInner(paths[index]!)));
	const unranked = runs.filter(run =>
		!inner.has(run) && !run.rows.some(({metrics}) => metrics?.[metric.name] !== undefined));
	if (unranked.length > 0) {
		const roots = listSome(unranked.map(({root}) => root), 3);
		onWarning(`No checkpoint of ${roots} has ${metric.name}, so none was ranked.`);
	}

	const chosen = new Map<OpenRun, Row>();
	for (const row of rankByMetric(rows, metric)) {
		const run = runOf.get(row)!;
		const isBackup = [...chosen].some(([other, taken]) =>
			(inner.has(run) || inner.has(other)) && contentsOf(taken) === contentsOf(row));
		if (chosen.size < count && !chosen.has(run) && !isBackup) {
			if (await run.proveGood(row, control, {purpose: 'model'})) {
				chosen.set(run, row);
			} else {
				onSkip?.(row);
			}
		}
	}

	return [...chosen.values()];
}

/* eslint-enable no-await-in-loop */

const contentsOf = ({save}: Row): string => contentsKeyOf(save.metadata?.identity ?? '');

/** The metric that most runs go by. They must agree on its direction. */
function sharedMetric(runs: OpenRun[]): Metric | undefined {
	const hasIt = ({rows, metric}: OpenRun): boolean =>
		rows.some(({metrics}) => metrics?.[metric?.name ?? ''] !== undefined);
	const name = commonMetricName(runs.filter(run => hasIt(run)).map(({metric}) => metric?.name));
	const modes = new Set(runs.filter(({metric}) => metric?.name === name).flatMap(({metric}) => metric?.mode ?? []));
	if (modes.size > 1) {
		const message = `The runs disagree on whether a lower or a higher ${name} is better. Give ${mention('mode')}.`;
		throw new UserError('unknown-mode', message, {metric: name});
	}

	return name === undefined ? runs[0]?.metric : {name, mode: [...modes][0]};
}
