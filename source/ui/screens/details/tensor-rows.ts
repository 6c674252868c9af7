import type {Inspection} from '../../../api/inspect.js';
import {largest} from '../../../core/box.js';
import {compareNaturally, formatShape, plural} from '../../../core/text.js';
import type {Statistics} from '../../../runs/ledger/verdicts.js';
import {sortedBy} from '../../layout/columns.js';
import {layerOf} from '../../layout/names.js';

/** A tensor, or a folded layer. The statistics are missing until the checkpoint has been verified. */
export type TensorRow = {
	name: string;
	dtype: string;
	shape: string;
	/** How many values it holds. */
	size: number;
	norm?: number;
	/** Its norm in the verified save before. */
	normBefore?: number;
	largest?: number;
	nan: number;
	inf: number;
	/** The tensors of a layer. */
	members?: TensorRow[];
};

export function tensorRows(weights: Inspection['weights'], statistics?: Statistics, before?: Statistics): TensorRow[] {
	return Object.entries(weights ?? {}).map(([name, {dtype, shape}]) => ({
		name,
		dtype,
		shape: formatShape(shape),
		size: shape.reduce((product, length) => product * length, 1),
		norm: statistics?.[name]?.norm ?? undefined,
		normBefore: before?.[name]?.norm ?? undefined,
		largest: statistics?.[name]?.max_abs ?? undefined,
		nan: statistics?.[name]?.nan ?? 0,
		inf: statistics?.[name]?.inf ?? 0,
	}));
}

/** The relative change of the norm since the save before. */
export function changeOf({norm, normBefore}: TensorRow): number | undefined {
	if (norm === undefined || normBefore === undefined) {
		return undefined;
	}

	return norm === normBefore ? 0 : (norm / normBefore) - 1;
}

type TensorOrder = {name: string; arrange: (rows: readonly TensorRow[]) => TensorRow[]};

const largestFirst = (valueOf: (row: TensorRow) => number | undefined): TensorOrder['arrange'] =>
	rows => sortedBy(rows, row => -Math.abs(valueOf(row) ?? Number.NaN));

export const tensorOrders: TensorOrder[] = [
	{name: 'name', arrange: rows => rows.toSorted((a, b) => compareNaturally(a.name, b.name))},
	{name: 'params', arrange: largestFirst(({size}) => size)},
	{name: 'norm', arrange: largestFirst(({norm}) => norm)},
	{name: 'change', arrange: largestFirst(changeOf)},
];

/** One row for each numbered layer, and one for each tensor outside them. */
export function foldByLayer(tensors: readonly TensorRow[]): TensorRow[] {
	const layers = new Map<string, TensorRow[]>();
	for (const tensor of tensors) {
		const layer = layerOf(tensor.name);
		if (!layers.has(layer)) {
			layers.set(layer, []);
		}

		layers.get(layer)!.push(tensor);
	}

	return [...layers].map(([name, members]) => members[0]!.name === name ? members[0]! : layerRow(name, members));
}

function layerRow(name: string, members: TensorRow[]): TensorRow {
	const sum = (valueOf: (row: TensorRow) => number) => members.reduce((total, row) => total + valueOf(row), 0);
	const isKnown = (key: keyof TensorRow): boolean => members.every(row => row[key] !== undefined);
	const jointNorm = (key: 'norm' | 'normBefore'): number | undefined =>
		isKnown(key) ? Math.sqrt(sum(row => row[key]! ** 2)) : undefined;
	return {
		name,
		dtype: [...new Set(members.map(({dtype}) => dtype))].join(' '),
		shape: plural(members.length, 'tensor'),
		size: sum(row => row.size),
		norm: jointNorm('norm'),
		normBefore: jointNorm('normBefore'),
		largest: isKnown('largest') ? largest(members.map(row => row.largest!)) : undefined,
		nan: sum(row => row.nan),
		inf: sum(row => row.inf),
		members,
	};
}
