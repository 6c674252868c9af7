import type {Alert} from '../runs/alerts.js';
import {namedLogsOf} from '../runs/logs/request.js';
import type {Trouble} from '../runs/logs/run-log.js';
import {saveToGoBackTo} from '../runs/progress.js';
import type {Row} from '../runs/rows.js';
import {isAlias, positionOf} from '../runs/save.js';
import {isBad, isUnfinished} from '../runs/status.js';
import type {RunSnapshot} from '../watch/snapshot.js';
import type {WatcherOptions} from '../watch/watch.js';
import {shortenRunNames} from './layout/names.js';

/** A checkpoint that an action takes. */
export type ActionTarget = Row & {
	run: RunSnapshot;
	/** Its name, after that of its run if it was marked in a sweep. */
	label: string;
};

export const targetOf = (run: RunSnapshot, row: Row): ActionTarget => ({...row, run, label: row.save.name});

/** A run's saves, newest first, with the pins that have outlived theirs each at its step. */
export function rowsWithPins({rows, pinRows}: Pick<RunSnapshot, 'rows' | 'pinRows'>): readonly Row[] {
	if (pinRows.length === 0) {
		return rows;
	}

	const merged = [...rows];
	for (const pin of pinRows) {
		const step = positionOf(pin.save) ?? -Infinity;
		const index = merged.findIndex(({save, isAbandoned}) => !isAbandoned && (positionOf(save) ?? Infinity) < step);
		merged.splice(index === -1 ? merged.length : index, 0, pin);
	}

	return merged;
}

/** The last good save that an alert names, if its run still has it. */
export function lastGoodTarget(runs: readonly RunSnapshot[], {lastGood, run: path}: Alert): ActionTarget | undefined {
	const run = lastGood && runs.find(each => each.path === path);
	const row = run?.rows.find(({save}) => save.path === lastGood!.save.path);
	return row && targetOf(run!, row);
}

/** As the alerts and the commands name it. Their rule takes the rows oldest first, which a snapshot's are not. */
export const lastGoodOf = ({rows, pinRows}: RunSnapshot, trouble?: Trouble): Row | undefined =>
	saveToGoBackTo({rows: rows.toReversed(), pinRows}, trouble);

/** The watcher's options, for a job on one of its runs. In a sweep, that run's log lies below the named folder. */
export const optionsForRun = (options: WatcherOptions, {path}: RunSnapshot): WatcherOptions =>
	({...options, logs: namedLogsOf(path, options.directory, options.logs)});

const widestRunLabel = 24;

/** The names of a sweep's runs, short enough to stand before a checkpoint's. */
export const runLabels = (runs: ReadonlyArray<{name: string}>): string[] =>
	shortenRunNames(runs.map(({name}) => name), widestRunLabel);

/** The marked checkpoints of all runs, run by run and oldest first. */
export function markedTargets(runs: readonly RunSnapshot[], marks: ReadonlySet<string>): ActionTarget[] {
	if (marks.size === 0) {
		return [];
	}

	const labels = runLabels(runs);
	return runs.flatMap((run, index) => {
		const marked = rowsWithPins(run).filter(({save}) => marks.has(save.path));
		// A mark outlasts a visit to its run, so it may be in another run than the one on the screen.
		const prefix = runs.length > 1 ? `${labels[index]}/` : '';
		return marked.toReversed().map(row => ({...row, run, label: prefix + row.save.name}));
	});
}

export const spansRuns = (targets: ActionTarget[]): boolean => targets.some(({run}) => run !== targets[0]!.run);

/** Up to `count` checkpoints that were saved before this one and are not known to be bad, oldest first. */
export function targetsBefore({run, save}: Pick<ActionTarget, 'run' | 'save'>, count: number): ActionTarget[] {
	const found: ActionTarget[] = [];
	const rows = rowsWithPins(run);
	const start = rows.findIndex(row => row.save.path === save.path) + 1;
	for (let index = start; index < rows.length && found.length < count; index++) {
		const row = rows[index]!;
		if (!isBad(row.status) && !isUnfinished(row.status) && !isAlias(row.save)) {
			found.unshift(targetOf(run, row));
		}
	}

	return found;
}
