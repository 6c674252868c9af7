import type {Row} from '../../../runs/rows.js';
import {isBad} from '../../../runs/status.js';
import type {RunSnapshot} from '../../../watch/snapshot.js';
import {sortedBy} from '../../sorting.js';

/** `arrange` is given the rows newest first, and keeps that order among equals. */
type Order = {name: string; arrange: (rows: readonly Row[]) => readonly Row[]};

const concernOf = ({status, anomaly}: Row): number => isBad(status) ? 2 : Number(anomaly !== undefined);

/** The orders that `o` goes through. The first is the default. */
export function ordersFor(metric: RunSnapshot['metric']): Order[] {
	return [
		{name: 'newest first', arrange: rows => rows},
		{name: 'oldest first', arrange: rows => rows.toReversed()},
		...metricOrders(metric),
		{name: 'lowest loss first', arrange: rows => sortedBy(rows, ({save}) => save.metadata?.loss)},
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
