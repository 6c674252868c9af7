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
	const pathOf = new Map<OpenRun, string>();
	for (const path of paths) {
		control.signal?.throwIfAborted();
		const logs = namedLogsOf(path, directory, options.logs);
		// A loop's best_model.pth often lies beside its `checkpoints` folder.
		for (const root of new Set([await findRoot(path), path])) {
			pathOf.set(await openRun(root, {...options, logs, scope: 'all'}), path);
		}
	}

	const runs = [...pathOf.keys()];
	const rowsWithRun = runs.flatMap(run => run.rows.filter(row => !row.isAbandoned).map(row => [row, run] as const));
	const runOf = new Map(rowsWithRun);
	const rows = [...runOf.keys()];
	requireKnownScores(rows);
	const metric = requireMetric({root: directory, rows, metric: sharedMetric(runs)});
	// A folder of saves inside a run may be its own by-product, such as an EMA, or a backup.
	const inner = new Set(paths.filter(path =>
		path === directory || paths.some(other => other !== directory && path.startsWith(`${other}${sep}`))));
	const ranked = new Set(rows.filter(({metrics}) => metrics?.[metric.name] !== undefined)
		.map(row => pathOf.get(runOf.get(row)!)));
	const unranked = paths.filter(path => !inner.has(path) && !ranked.has(path));
	if (unranked.length > 0) {
		onWarning(`No checkpoint of ${listSome(unranked, 3)} has ${metric.name}, so none was ranked.`);
	}

	const chosen = new Map<string, Row>();
	for (const row of rankByMetric(rows, metric)) {
		const run = runOf.get(row)!;
		const path = pathOf.get(run)!;
		const isBackup = [...chosen].some(([other, taken]) =>
			(inner.has(path) || inner.has(other)) && contentsOf(taken) === contentsOf(row));
		if (chosen.size < count && !chosen.has(path) && !isBackup) {
			if (await run.proveGood(row, control, {purpose: 'model'})) {
				chosen.set(path, row);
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
