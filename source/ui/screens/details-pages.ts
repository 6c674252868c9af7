import {
	compareNaturally, formatShape, formatSize, grouped, plural,
} from '../../text/format.js';
import type {Row} from '../../runs/rows.js';
import {stepOf} from '../../runs/save.js';
import {problemsOf} from '../../runs/status.js';
import type {Statistics} from '../../state/records.js';
import type {Snapshot} from '../session.js';
import {
	describeRow, formatAgo, formatNumber, glyphs,
} from '../../runs/wording.js';
import {type Column, layOut} from '../draw/columns.js';
import {
	bad, bold, caution, dim, plain, statusStyles,
} from '../draw/style.js';
import {drawTable} from '../draw/table.js';
import {paragraph} from '../draw/text.js';
import type {Inspected} from '../inspection.js';
import type {Page} from './pager.js';
import type {Search} from './search.js';

export function overviewPage(row: Row, inspected: Inspected | undefined, snapshot: Snapshot, width: number): Page {
	const {path, verdict} = row.save;
	const warnings = new Set([...verdict?.warnings ?? [], ...inspected?.warnings ?? []]);
	return {
		lines: [
			...drawVerdict(row, snapshot, width),
			...[...warnings].flatMap(warning => paragraph(warning, width, caution, '▲ ')),
			...drawTable(['property', 'value'], propertiesOf(row, inspected, snapshot), width),
			...paragraph(path, width, dim),
		],
	};
}

/** The status, and the whole text of each problem. */
export function drawVerdict(row: Row, {worldSize}: Snapshot, width: number): string[] {
	const {save, status} = row;
	return [
		...paragraph(describeRow(row, worldSize), width, text => bold(statusStyles[status](text)), `${glyphs[status]} `),
		...problemsOf(save).flatMap(problem => paragraph(problem, width, status === 'writing' ? dim : plain, '  ')),
	];
}

/** Names and values, for those that are known. */
export function propertiesOf({save}: Row, inspected: Inspected | undefined, {now}: Snapshot): string[][] {
	const {fileSummary, metadata, verdict} = save;
	const properties: Record<string, unknown> = {
		format: [metadata?.format, inspected?.export_family].filter(Boolean).join(', '),
		step: stepOf(save),
		ranks: metadata?.worldSize,
		saved: fileSummary && `${formatAgo(now - fileSummary.modifiedAt)}, ${formatSize(fileSummary.bytes)} in ${plural(fileSummary.fileCount, 'file')}`,
		weights: inspected?.tensors && `${plural(inspected.tensors, 'tensor')}, ${formatSize(inspected.weight_bytes ?? 0)}`,
		dtypes: Object.entries(inspected?.dtypes ?? {}).map(([dtype, count]) => `${grouped(count)} ${dtype}`).join(', '),
		optimizer: inspected && (inspected.has_optimizer ? 'yes' : 'none'),
		loss: formatNumber(metadata?.loss),
		norm: formatNumber(verdict?.norm, 7),
		...metadata?.details,
	};
	return Object.entries(properties).flatMap(([name, value]) => typeof value === 'number' || (typeof value === 'string' && value !== '') ? [[name, String(value)]] : []);
}

type File = Inspected['files'][number];

export function filesPage({files}: Inspected, {save}: Row, width: number): Page {
	const faulty = save.verdict?.problems.flatMap(({file}) => file ?? []) ?? [];
	const isFaulty = ({name}: File): boolean => faulty.some(file => `/${file}`.endsWith(`/${name}`));
	const columns: Array<Column<File>> = [
		{title: 'RANK', cell: ({rank}) => String(rank ?? ''), width: 4},
		{
			title: 'FILE', cell: file => `${file.name}${isFaulty(file) ? ' ✖' : ''}`, least: 16, cut: 'start', style: file => isFaulty(file) ? bad : plain,
		},
		{title: 'SIZE', cell: ({bytes}) => formatSize(bytes), width: 8},
	];
	const sorted = files.toSorted((a, b) => (a.rank ?? Infinity) - (b.rank ?? Infinity) || compareNaturally(a.name, b.name));
	const {header, line} = layOut(columns.slice(files.some(({rank}) => rank !== null) ? 0 : 1), sorted, width);
	return {head: [header], lines: sorted.map(file => () => line(file))};
}

type Tensor = {name: string; dtype: string; shape: number[]} & Partial<Statistics[string]>;

const style = ({nan, inf}: Tensor) => nan ? bad : (inf ? caution : plain);

const tensorColumns: Array<Column<Tensor>> = [
	{
		title: 'TENSOR', cell: ({name}) => name, least: 28, cut: 'start', style,
	},
	{title: 'DTYPE', cell: ({dtype}) => dtype, dropOrder: 3},
	{title: 'SHAPE', cell: ({shape}) => formatShape(shape), dropOrder: 2},
];

const statisticsColumns: Array<Column<Tensor>> = [
	{
		title: 'NORM', cell: ({norm, nan}) => nan ? `${grouped(nan)} NaN` : formatNumber(norm, 4), width: 8, style,
	},
	{
		title: 'LARGEST', cell: ({max_abs, inf}) => inf ? `${grouped(inf)} Inf` : formatNumber(max_abs, 3), width: 8, dropOrder: 4, style,
	},
];

export function tensorsPage({weights = {}}: Inspected, statistics: Statistics | undefined, search: Search, width: number): Page {
	const all: Tensor[] = Object.entries(weights).map(([name, tensor]) => ({name, ...tensor, ...statistics?.[name]}));
	const tensors = search.narrow(all, ({name, dtype, nan}) => `${name} ${dtype}${nan ? ' nan' : ''}`);
	const {header, line} = layOut([...tensorColumns, ...(statistics ? statisticsColumns : [])], tensors, width);
	return {
		head: [...(search.isActive ? [search.draw(width)] : []), header],
		lines: [
			...(tensors.length > 0 ? tensors.map(tensor => () => line(tensor)) : [dim(all.length > 0 ? 'No tensor matches.' : 'It holds no weights.')]),
			...(statistics ?? all.length === 0 ? [] : [dim('Verify it (v) to see each norm.')]),
		],
	};
}
