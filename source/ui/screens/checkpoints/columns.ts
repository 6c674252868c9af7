import {formatSize, printable} from '../../../core/text.js';
import type {Row} from '../../../runs/rows.js';
import {isAlias, stepOf} from '../../../runs/save.js';
import {isBad, isDamaged} from '../../../runs/status.js';
import {describeRow, formatAge, formatNumber, glyphs} from '../../../runs/wording.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {type Column, keepEnds, sortedBy} from '../../layout/columns.js';
import {formatChange, truncate} from '../../layout/text.js';
import {statusStyles, styles} from '../../theme.js';

type Context = {run: RunSnapshot; norms: ReadonlyMap<Row, string>; now: number; width: number};

// Room for `◌ writing, 3 of 4 ranks`. The cell is padded to it, so that no column comes and goes as the words change.
const statusWidth = 23;
const briefStatusWidth = 15;

export function checkpointColumns({run, norms, now, width}: Context): Array<Column<Row>> {
	const {worldSize, metric, recordedMetrics = []} = run;
	const rows = [...run.rows, ...run.pinRows];
	const isNarrow = width < 60;
	const leastStatusWidth = isNarrow ? briefStatusWidth : statusWidth;
	const newestWithStep = rows.find(({save}) => stepOf(save) !== undefined);
	const stepWidth = Math.max(4, newestWithStep ? String(stepOf(newestWithStep.save)).length : 0);
	const hasLoss = metric?.name !== 'loss' && rows.some(({metrics}) => metrics?.['loss'] !== undefined);
	const others = recordedMetrics.filter(name => name !== metric?.name && name !== 'loss');

	const columns: Array<Column<Row> | false> = [
		{
			title: 'CHECKPOINT',
			text: ({save}) => save.name,
			style: ({save, isAbandoned}) => isAbandoned === true || save.isPin ? styles.dim : styles.plain,
			minWidth: isNarrow ? 15 : 24,
			shorten: keepEnds,
		},
		numberColumn('STEP', stepWidth, 6, ({save}) => String(stepOf(save) ?? '')),
		numberColumn('SIZE', 8, 5, ({save}) => save.fileSummary ? formatSize(save.fileSummary.bytes) : ''),
		numberColumn('AGE', 4, 1, ({save}) => save.fileSummary ? formatAge(now - save.changedAt) : ''),
		hasLoss && numberColumn('LOSS', 6, 3, ({metrics}) => formatMetric(metrics?.['loss'])),
		metric !== undefined && metricColumn(metric.name),
		// The first result that somebody recorded says more than a size does. Any further one needs room to spare.
		...others.map((name, index) => recordedColumn(name, index === 0 ? 4 : 6 + index)),
		numberColumn('Δ NORM', 8, 4, row => norms.get(row) ?? ''),
		{
			title: 'STATUS',
			text: row => (isNarrow ? briefStatus : fullStatus)(row, worldSize).padEnd(statusWidth),
			style: row => isOdd(row) && !isBad(row.status) ? styles.caution : statusStyles[row.status],
			minWidth: leastStatusWidth,
		},
	];
	return columns.filter(column => column !== false);
}

// The watcher does not read a pin, so its state would say nothing.
const statusText = (row: Row, worldSize: number | undefined, width: number): string =>
	row.save.isPin ? '■ only its pin is left' : `${glyphs[row.status]} ${describeRow(row, worldSize, width - 2)}`;

// The metric's column stars the best save. Saying it here too would crowd out how the save was checked.
const fullStatus = (row: Row, worldSize: number | undefined): string =>
	statusText({...row, isBest: false}, worldSize, statusWidth);

/** Without the cause of damage, which would be cut short. `best` gives way to any other note. */
function briefStatus(row: Row, worldSize: number | undefined): string {
	const textOf = (shown: Row): string => statusText(shown, worldSize, briefStatusWidth)
		.replace(/, (\d+) of (\d+) ranks/, ' $1/$2');
	if (isDamaged(row.status)) {
		return `${glyphs[row.status]} ${row.status}`;
	}

	return textOf(row).length <= briefStatusWidth ? textOf(row) : textOf({...row, isBest: false});
}

const isOdd = ({anomaly, trouble}: Row): boolean => (anomaly ?? trouble) !== undefined;

function numberColumn(title: string, width: number, dropOrder: number, text: (row: Row) => string): Column<Row> {
	return {title, text, width, dropOrder, align: 'right'};
}

function recordedColumn(name: string, dropOrder: number): Column<Row> {
	return numberColumn(metricTitle(name), 6, dropOrder, ({metrics}) => formatMetric(metrics?.[name]));
}

function metricColumn(name: string): Column<Row> {
	const title = metricTitle(name);
	const text = ({metrics, isBest}: Row): string => `${isBest ? '★ ' : ''}${formatMetric(metrics?.[name])}`;
	return {
		...numberColumn(title, Math.max(8, title.length), 2, text),
		style: ({isBest}) => isBest ? styles.good : styles.plain,
	};
}

export const metricTitle = (name: string): string => truncate(printable(name.toUpperCase()), 14, 'start');

/** Four decimals below 1, so that a column of losses or accuracies lines up. */
export function formatMetric(value: number | undefined): string {
	const isFraction = value !== undefined && Math.abs(value) < 1 && Math.abs(value) >= 0.001;
	return isFraction ? value.toFixed(value < 0 ? 3 : 4) : formatNumber(value, 4);
}

/**
The change of the weights' L2 norm since the verified save before. The norm itself hardly differs from one save to the
next, so it would say little in a column.
*/
export function normLabels(rows: readonly Row[]): Map<Row, string> {
	const labels = new Map<Row, string>();
	let last: {norm: number; isAbandoned?: boolean} | undefined;
	for (const row of rows.toReversed()) {
		const norm = row.save.verdict?.status === 'ok' ? row.save.verdict.norm : null;
		if (norm !== null && !isAlias(row.save)) {
			// The live run did not go on from an earlier attempt's last save.
			const before = last?.isAbandoned === row.isAbandoned ? last?.norm : undefined;
			labels.set(row, formatChange(before === undefined ? undefined : (norm / before) - 1));
			last = {norm, isAbandoned: row.isAbandoned};
		}
	}

	return labels;
}

/** `arrange` is given the rows newest first, and keeps that order among equals. */
type Order = {name: string; arrange: (rows: readonly Row[]) => readonly Row[]};

const concernOf = (row: Row): number => isBad(row.status) ? 2 : Number(isOdd(row));

/** The orders that `o` goes through. The first is the default. */
export function ordersFor(metric: RunSnapshot['metric']): Order[] {
	return [
		{name: 'newest first', arrange: rows => rows},
		{name: 'oldest first', arrange: rows => rows.toReversed()},
		...metricOrders(metric),
		{name: 'lowest loss first', arrange: rows => sortedBy(rows, ({metrics}) => metrics?.['loss'])},
		{name: 'problems first', arrange: rows => sortedBy(rows, row => -concernOf(row))},
	];
}

// Where the trainer does not say which way is better, both ways are offered.
function metricOrders(metric: RunSnapshot['metric']): Order[] {
	if (!metric || metric.name === 'loss') {
		return [];
	}

	const {name, mode} = metric;
	const by = (sign: number, word: string): Order => ({
		name: `${mode ? 'best' : word} ${name} first`,
		arrange: rows => sortedBy(rows, ({metrics}) => sign * (metrics?.[name] ?? Number.NaN)),
	});
	const both = {min: by(1, 'lowest'), max: by(-1, 'highest')};
	return mode ? [both[mode]] : [both.min, both.max];
}
