// The merges that multiply each model by a factor, and add: a linear merge, SLERP and Model Stock.
import {indices, wholeBox} from '../../../core/box.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import type {Computed, Expression, Header} from '../../../core/expression.js';
import {kernels} from '../../worker/kernels.js';
import {doublesAt, withBuffer} from '../../worker/memory.js';
import type {Operation, OperationNode} from '../operation.js';
import {type Inputs, type Sum, computeSums, mergeOf, sumInFloat32, termKinds, withTerms} from './terms.js';

export type Interpolation
	= | {method: 'linear'; weights: number[]; normalizes: boolean}
	/** From the first tensor at t = 0 to the second. */
		| {method: 'slerp'; t: number}
	/** The first tensor is the base's. With `byRow`, each row has an angle of its own. */
		| {method: 'model-stock'; byRow: boolean};

/** `cosine` is that of the two tensors, or for Model Stock the mean over all pairs of updates. */
export type Angle = {cosine: number; isFrozen: boolean};

type Settings = Interpolation & {statistics?: Angle};
type Merge = OperationNode<Settings>;

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	addProducts: (
		dtype: number, kind: number, base: number, a: number, b: number, count: number, totals: number,
	) => void;
};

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

/** Set where each row has its own angle. A vector is one row. */
const rowLengthOf = (node: Header & Settings): number | undefined =>
	node.method === 'model-stock' && node.byRow && node.shape.length > 1 ? node.shape.at(-1) : undefined;

const operation: Operation<Settings> = {
	roundOut(node, box) {
		const length = rowLengthOf(node);
		return length === undefined ? box : {start: box.start.with(-1, 0), size: box.size.with(-1, length)};
	},
	cost: node => ({leastElements: rowLengthOf(node)}),
	measuring: {
		passes: node => node.method === 'linear' || rowLengthOf(node) !== undefined ? 0 : 1,
		measure: (node, source) => measureAngle(node, add => {
			for (const window of source.windowsOf(node, wholeBox(node.shape))) {
				withTerms(node, window, source, add);
			}
		}),
	},
	compute: (node, box, pointer, source) => computeSums({node, box, pointer, source}, function * (inputs) {
		const count = rowLengthOf(node) ?? inputs.count;
		for (let from = 0; from < inputs.count; from += count) {
			const row = {...inputs, count, pointers: inputs.pointers.map(values => values + (from * inputs.width))};
			const {factors, ...sum} = sumOf(node, () => node.statistics ?? measureAngle(node, add => {
				add(row);
			}));
			yield {...sum, terms: factors.map(factor => ({factor})), from, end: from + count, first: 0};
		}
	}),
};

export default operation;

function sumOf(node: Merge, angleOf: () => Angle): Pick<Sum, 'kind'> & {factors: number[]; divisor?: number} {
	switch (node.method) {
		case 'linear': {
			return {kind: 'values', factors: node.weights, divisor: node.normalizes ? sumInFloat32(node.weights) : 1};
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
			const factor = stockRatio(angleOf(), count) / count;
			return {kind: 'updates', factors: indices(count).map(() => factor)};
		}
	}
}

/** The angle of all the values that `read` passes to `add`. */
function measureAngle(node: Merge, read: (add: (inputs: Inputs) => void) => void): Angle {
	const hasBase = node.method === 'model-stock';
	const kind = hasBase ? termKinds.updates : termKinds.values;
	const {addProducts} = kernels<Kernels>();
	const models = indices(node.inputs.length).slice(Number(hasBase));
	const pairs = models.flatMap(a => models.filter(b => b > a).map(b => [a, b] as const));
	const products = withBuffer(pairs.length * 24, totals => {
		doublesAt(totals, pairs.length * 3).fill(0);
		read(({dtype, pointers, count}) => {
			for (const [pair, [a, b]] of pairs.entries()) {
				addProducts(dtype, kind, pointers[0]!, pointers[a]!, pointers[b]!, count, totals + (pair * 24));
			}
		});
		return pairs.map((_, pair) => [...doublesAt(totals + (pair * 24), 3)] as [number, number, number]);
	});

	// These guards against a norm of zero give what mergekit does.
	const normOf = (square: number): number => Math.sqrt(square) > 1e-8 ? Math.sqrt(square) : 1;
	const cosines = products.map(([aa, bb, ab]) =>
		ab / (hasBase ? Math.max(Math.sqrt(aa * bb), 1e-6) : normOf(aa) * normOf(bb)));
	return {
		cosine: cosines.reduce((sum, cosine) => sum + Math.max(-1, Math.min(1, cosine)), 0) / pairs.length,
		isFrozen: products.every(([aa, bb]) => aa + bb === 0),
	};
}
