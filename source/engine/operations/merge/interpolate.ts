// The merges that give each model one factor for the whole tensor: a linear merge, SLERP and Model Stock.
import {indices, wholeBox} from '../../../core/box.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import type {Computed, Expression} from '../../../core/expression.js';
import {kernels} from '../../worker/kernels.js';
import {doublesAt, withBuffer} from '../../worker/memory.js';
import type {Operation, OperationNode, ValueSource} from '../operation.js';
import {type Sum, computeSums, mergeOf, withInputs} from './terms.js';

export type Interpolation
	= | {method: 'linear'; weights: number[]; normalizes: boolean}
	/** From the first tensor at t = 0 to the second. */
		| {method: 'slerp'; t: number}
	/** The first tensor is the base's. */
		| {method: 'model-stock'};

/** `cosine` is that of the two tensors, or for Model Stock the mean over all pairs of updates. */
export type Angle = {cosine: number; isFrozen: boolean};

type Settings = Interpolation & {statistics?: Angle};
type Merge = OperationNode<Settings>;

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {addProducts: (dtype: number, base: number, a: number, b: number, count: number, totals: number) => void};

export function interpolate(
	tensors: Expression[],
	dtype: Exclude<FloatDtype, 'F64'>,
	settings: Interpolation,
): Computed & Settings {
	return {...mergeOf(tensors, dtype), operation: 'interpolate', ...settings};
}

/** How far Model Stock goes from the base to the mean of `count` models. */
export function stockRatio({cosine}: Angle, count: number): number {
	const denominator = 1 + ((count - 1) * cosine);
	return Math.abs(denominator) < 1e-6 ? 0 : count * cosine / denominator;
}

const operation: Operation<Settings> = {
	measuring: {passes: ({method}) => method === 'linear' ? 0 : 1, measure: measureAngle},
	compute(node, box, pointer, source) {
		const {factors, ...sum} = sumOf(node);
		return computeSums({node, box, pointer, source}, ({pointers, count}) => {
			const terms = pointers.slice(-factors.length).map((values, model) => ({values, factor: factors[model]!}));
			return [{...sum, terms, from: 0, end: count, first: 0}];
		});
	},
};

export default operation;

function sumOf(node: Merge): Pick<Sum, 'kind'> & {factors: number[]; divisor?: number} {
	switch (node.method) {
		case 'linear': {
			const total = node.weights.reduce((sum, weight) => Math.fround(sum + Math.fround(weight)), 0);
			return {kind: 'values', factors: node.weights, divisor: node.normalizes ? total : 1};
		}

		case 'slerp': {
			const {cosine} = node.statistics!;
			const angle = Math.acos(cosine);
			// The sine of so small an angle is too inexact to divide by, and the arc is a line.
			const along = (share: number): number =>
				Math.abs(cosine) > 0.9995 ? share : Math.sin(share * angle) / Math.sin(angle);
			return {kind: 'values', factors: [along(1 - node.t), along(node.t)]};
		}

		case 'model-stock': {
			const count = node.inputs.length - 1;
			return {kind: 'updates', factors: indices(count).map(() => stockRatio(node.statistics!, count) / count)};
		}
	}
}

function measureAngle(node: Merge, source: ValueSource): Angle {
	const hasBase = node.method === 'model-stock';
	const models = indices(node.inputs.length).slice(Number(hasBase));
	const pairs = models.flatMap(a => models.filter(b => b > a).map(b => [a, b] as const));
	const products = withBuffer(pairs.length * 24, totals => {
		doublesAt(totals, pairs.length * 3).fill(0);
		for (const window of source.windowsOf(node, wholeBox(node.shape))) {
			withInputs(node, window, source, ({dtype, pointers, count}) => {
				const base = hasBase ? pointers[0]! : 0;
				for (const [pair, [a, b]] of pairs.entries()) {
					kernels<Kernels>().addProducts(dtype, base, pointers[a]!, pointers[b]!, count, totals + (pair * 24));
				}
			});
		}

		return pairs.map((_, pair) => [...doublesAt(totals + (pair * 24), 3)] as [number, number, number]);
	});

	// These guards against a norm of zero are mergekit's.
	const unit = (square: number): number => Math.sqrt(square) > 1e-8 ? Math.sqrt(square) : 1;
	const cosines = products.map(([aa, bb, ab]) => ab / (hasBase ? Math.max(Math.sqrt(aa * bb), 1e-6) : unit(aa) * unit(bb)));
	return {
		cosine: cosines.reduce((sum, cosine) => sum + Math.max(-1, Math.min(1, cosine)), 0) / pairs.length,
		isFrozen: products.every(([aa, bb]) => aa + bb === 0),
	};
}
