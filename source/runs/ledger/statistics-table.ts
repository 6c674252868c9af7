// A save's statistics as columns of numbers. That is how they are stored, and how a history reads a hundred of them.
import {Buffer} from 'node:buffer';
import {promisify} from 'node:util';
import {gunzip, gzip} from 'node:zlib';
import {indices} from '../../core/box.js';
import type {Statistics} from './statistics.js';

/** Each tensor has a row, and a row for each of its experts follows that. A figure that is not known is NaN. */
export type StatisticsTable = {
	/** The tensors, for `tensorsIn`. Most saves of a run have the same bytes here, which need be parsed only once. */
	layout: Buffer;
	norm: Float64Array;
	largest: Float64Array;
	nan: Float64Array;
	inf: Float64Array;
	checksum: Uint32Array;
};

/** `experts` is 0 for any but a fused tensor of experts. */
export type TableTensor = {name: string; dtype: string; experts: number; row: number};

// The number of rows and the length of the layout, then the columns, then the layout.
const headerBytes = 8;
const bytesPerRow = (4 * Float64Array.BYTES_PER_ELEMENT) + Uint32Array.BYTES_PER_ELEMENT;
const linesAtOnce = 256;

function tableIn(bytes: Uint8Array): StatisticsTable {
	// A copy is made only if the columns would not be aligned.
	const {buffer, byteOffset} = bytes.byteOffset % 8 === 0 ? bytes : new Uint8Array(bytes);
	const [rows = 0, layoutBytes = 0] = new Uint32Array(buffer, byteOffset, 2);
	const startOf = (column: number): number => byteOffset + headerBytes + (8 * rows * column);
	return {
		norm: new Float64Array(buffer, startOf(0), rows),
		largest: new Float64Array(buffer, startOf(1), rows),
		nan: new Float64Array(buffer, startOf(2), rows),
		inf: new Float64Array(buffer, startOf(3), rows),
		checksum: new Uint32Array(buffer, startOf(4), rows),
		layout: Buffer.from(buffer, byteOffset + headerBytes + (bytesPerRow * rows), layoutBytes),
	};
}

/** A line of JSON for each tensor. It is encoded in stretches, so that the text is never all in memory. */
function layoutOf(names: string[], statistics: Statistics): Buffer {
	const lineOf = (name: string): string =>
		`${JSON.stringify([name, statistics[name]!.dtype ?? 'F32', statistics[name]!.experts?.length ?? 0])}\n`;
	const stretches = indices(Math.ceil(names.length / linesAtOnce))
		.map(index => names.slice(index * linesAtOnce, (index + 1) * linesAtOnce));
	return Buffer.concat(stretches.map(stretch => Buffer.from(stretch.map(name => lineOf(name)).join(''))));
}

function bytesOf(statistics: Statistics): Buffer {
	const names = Object.keys(statistics);
	const layout = layoutOf(names, statistics);
	const rows = names.reduce((sum, name) => sum + 1 + (statistics[name]!.experts?.length ?? 0), 0);
	const bytes = Buffer.alloc(headerBytes + (bytesPerRow * rows) + layout.length);
	new Uint32Array(bytes.buffer, 0, 2).set([rows, layout.length]);
	const table = tableIn(bytes);
	table.layout.set(layout);
	let row = 0;
	for (const name of names) {
		const whole = statistics[name]!;
		// A checksum is only compared with another, and its low 32 bits do for that.
		table.checksum[row] = whole.checksum ?? 0;
		for (const {norm, max_abs: largest, nan, inf} of [whole, ...whole.experts ?? []]) {
			table.norm[row] = norm ?? Number.NaN;
			table.largest[row] = largest ?? Number.NaN;
			table.nan[row] = nan;
			table.inf[row++] = inf;
		}
	}

	return bytes;
}

export const tableOf = (statistics: Statistics): StatisticsTable => tableIn(bytesOf(statistics));

export const packStatistics = async (statistics: Statistics): Promise<Buffer> => promisify(gzip)(bytesOf(statistics));

/** It throws if the bytes are damaged, which gzip's checksum shows. */
export async function unpackStatistics(packed: Buffer): Promise<StatisticsTable> {
	return tableIn(await promisify(gunzip)(packed, {chunkSize: 2 ** 20}));
}

export function * tensorsIn({layout}: StatisticsTable): Generator<TableTensor> {
	let row = 0;
	for (let start = 0, end = layout.indexOf('\n'); end !== -1; start = end + 1, end = layout.indexOf('\n', start)) {
		const [name, dtype, experts] = JSON.parse(layout.toString('utf8', start, end)) as [string, string, number];
		yield {name, dtype, experts, row};
		row += 1 + experts;
	}
}

/** The figures of each whole tensor. */
export function statisticsIn(table: StatisticsTable): Statistics {
	const orNull = (value: number): number | null => Number.isFinite(value) ? value : null;
	const {norm, largest, nan, inf} = table;
	return Object.fromEntries([...tensorsIn(table)].map(({name, dtype, row}) =>
		[name, {dtype, norm: orNull(norm[row]!), max_abs: orNull(largest[row]!), nan: nan[row]!, inf: inf[row]!}]));
}
