import {formatSize} from '../../text/format.js';
import type {Row} from '../../runs/rows.js';
import {stepOf} from '../../runs/save.js';
import {isBad} from '../../runs/status.js';
import type {Snapshot} from '../session.js';
import {
	describeRow, formatAge, formatNumber, glyphs,
} from '../../runs/wording.js';
import type {Column} from '../draw/columns.js';
import {caution, statusStyles} from '../draw/style.js';

/** Each sorts rows that come newest first, and keeps that order among equals. */
export const orders: Array<{name: string; compare?: (a: Row, b: Row) => number}> = [
	{name: 'newest first'},
	{name: 'oldest first'},
	{name: 'lowest loss first', compare: (a, b) => (a.save.metadata?.loss ?? Infinity) - (b.save.metadata?.loss ?? Infinity)},
	{name: 'problems first', compare: (a, b) => concern(b) - concern(a)},
];

const concern = ({status, anomaly}: Row): number => isBad(status) ? 2 : Number(anomaly !== undefined);

export function listColumns({rows, worldSize, now}: Snapshot, width: number): Array<Column<Row>> {
	const columns: Array<Column<Row> | false> = [
		{
			title: 'CHECKPOINT', cell: ({save}) => save.name, least: width < 60 ? 15 : 24, cut: 'start',
		},
		{
			title: 'STEP', cell: ({save}) => String(stepOf(save) ?? ''), width: Math.max(4, String(stepOf(rows.at(-1)!.save) ?? '').length), dropOrder: 5,
		},
		{
			title: 'SIZE', cell: ({save}) => save.fileSummary ? formatSize(save.fileSummary.bytes) : '', width: 8, dropOrder: 3,
		},
		{
			title: 'AGE', cell: ({save}) => save.fileSummary ? formatAge(now - save.changedAt) : '', width: 4, dropOrder: 1,
		},
		rows.some(({save}) => save.metadata?.loss !== undefined) && {
			title: 'LOSS', cell: ({save}) => formatLoss(save.metadata?.loss), width: 6, dropOrder: 2,
		},
		{
			title: 'NORM', cell: ({save}) => save.verdict?.status === 'ok' ? formatNumber(save.verdict.norm) : '', width: 7, dropOrder: 4,
		},
		{
			title: 'STATUS',
			// Padded, so that no column comes and goes as the words change.
			cell: row => `${glyphs[row.status]} ${describeRow(row, worldSize)}`.padEnd(23),
			style: ({status, anomaly}) => anomaly === undefined ? statusStyles[status] : caution,
			least: width < 60 ? 15 : 23,
		},
	];
	return columns.filter(column => column !== false);
}

const formatLoss = (loss: number | undefined): string => loss !== undefined && Math.abs(loss) < 1 ? loss.toFixed(loss < 0 ? 3 : 4) : formatNumber(loss, 4);
