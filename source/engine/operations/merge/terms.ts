// What the merge methods share: their inputs side by side in a worker's memory, and a weighted sum of those.
import {type Box, denseStrides, offsetOf, sameNumbers, volume, wholeBox, windows} from '../../../core/box.js';
import {type FloatDtype, widthOf} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, cast, headerOf} from '../../../core/expression.js';
import {listSome} from '../../../core/text.js';
import type {Floats} from '../../worker/floats.js';
import {dtypeCodeOf, kernels} from '../../worker/kernels.js';
import {bytesAt, withBuffer, zeroAfter} from '../../worker/memory.js';
import {countNonFinite} from '../../worker/scan.js';
import type {OperationNode, ValueSource} from '../operation.js';

/** What a term takes from its model: its values, or all, the largest or a random few of its updates to the base. */
export const termKinds = {values: 0, updates: 2, largest: 4, random: 6} as const;

/** Which updates are kept. `addTerm` in kernels/merge.ts describes the numbers. */
export type Thinning = {limit: number; keyA: number; keyB: number};

/** One model's part in a sum. `weight` is what it adds to the divisor where it agrees with an election. */
export type Term = {factor: number; weight?: number; thinning?: Thinning};

/** A box of each input. `dtype` is the kernels' code for the one that they all have, and `width` is its size. */
export type Inputs = {dtype: number; width: number; pointers: number[]; count: number};

/** Elements `from` to `end` of a box, which follow each other in the tensor too, from its element `first` on. */
export type Stretch = {from: number; end: number; first: number};

/** The base, unless the terms are values, plus `lambda` times the sum of the terms over `divisor`. */
export type Sum = {
	kind: keyof typeof termKinds;
	/** One for each input but the base, which is the first. */
	terms: Term[];
	lambda?: number;
	divisor?: number;
	/** Only the terms that have the sign of their sum count. `normalized` divides by the sum of their weights. */
	election?: 'plain' | 'normalized';
};

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	addTerm: (
		dtype: number, kind: number, base: number, values: number, count: number, first: number,
		limit: number, keyA: number, keyB: number, factor: number, sums: number, parts: number,
	) => void;
	addAgreeing: (votes: number, parts: number, count: number, weight: number, sums: number, weights: number) => void;
	divideByWeights: (sums: number, weights: number, count: number) => void;
	scaleSums: (sums: number, count: number, divisor: number, factor: number) => void;
	roundToBfloat: (from: number, to: number, count: number) => void;
};

// A sum takes several passes over this many elements, which stay in the processor's nearest caches.
const blockElements = 2 ** 13;
const blockBytes = 4 * blockElements;
const keepsAll: Thinning = {limit: 0, keyA: 0, keyB: 0};

/** The part of a node that every method has. The kernels read either bfloat16 or float32, and compute in float32. */
export function mergeOf(tensors: Expression[], dtype: Exclude<FloatDtype, 'F64'>) {
	const first = tensors[0]!;
	const isReadable = tensors.every(tensor => tensor.dtype === 'BF16');
	return {...headerOf(first), dtype, inputs: tensors.map(tensor => isReadable ? tensor : cast(tensor, 'F32'))};
}

export const sumInFloat32 = (numbers: number[]): number =>
	// eslint-disable-next-line unicorn/no-array-reduce -- It is a sum.
	numbers.reduce((sum, number) => Math.fround(sum + Math.fround(number)), 0);

/** Lends `use` a box of every input, each followed by zeros. */
export function withTerms<Result>(
	{inputs}: Pick<OperationNode, 'inputs'>,
	box: Box,
	source: ValueSource,
	use: (inputs: Inputs) => Result,
): Result {
	const {dtype} = inputs[0]!;
	const count = volume(box.size);
	const withRest = (pointers: number[]): Result => pointers.length === inputs.length
		? use({dtype: dtypeCodeOf(dtype), width: widthOf(dtype), pointers, count})
		: source.withValues(inputs[pointers.length]!, box, pointer => {
			zeroAfter(pointer, count * widthOf(dtype));
			return withRest([...pointers, pointer]);
		});
	return withRest([]);
}

/** A box in row-major order, cut where it is not contiguous in its tensor, and before the elements `cuts`. */
export function * stretchesOf(shape: number[], box: Box, cuts: number[]): Generator<Stretch> {
	const strides = denseStrides(shape);
	const lastPartial = box.size.findLastIndex((length, axis) => length < shape[axis]!);
	const runs = sameNumbers(box.size, shape) ? [box] : windows(box, volume(box.size.slice(lastPartial)));
	let from = 0;
	for (const {start, size} of runs) {
		let first = offsetOf(start, wholeBox(shape).start, strides);
		const last = first + volume(size);
		for (const next of [...cuts.filter(cut => cut > first && cut < last), last]) {
			yield {from, end: from + next - first, first};
			from += next - first;
			first = next;
		}
	}
}

type Target = {node: OperationNode; box: Box; pointer: number; source: ValueSource};

/** Computes a box of a merge, as the sums that `sumsOf` gives for its runs. Returns how many values overflowed. */
export function computeSums(
	{node, box, pointer, source}: Target,
	sumsOf: (inputs: Inputs) => Iterable<Stretch & Sum>,
): number {
	const result = {dtype: node.dtype as FloatDtype, pointer};
	withTerms(node, box, source, inputs => {
		assertFinite({node, box, source}, inputs);
		withBuffer((3 + inputs.pointers.length) * blockBytes, scratch => {
			for (const sum of sumsOf(inputs)) {
				addUp(sum, inputs, scratch, result);
			}
		});
	});
	return countNonFinite({...result, count: volume(box.size)}).inf;
}

/** `sums` is scratch for one block of sums, and for those of an election's weights, votes and parts. */
function addUp(sum: Stretch & Sum, {dtype, width, pointers}: Inputs, sums: number, result: Floats): void {
	const {kind, terms, lambda = 1, divisor = 1, election} = sum;
	const {addTerm, addAgreeing, divideByWeights, scaleSums} = kernels<Kernels>();
	const [weights, votes, parts] = [sums + blockBytes, sums + (2 * blockBytes), sums + (3 * blockBytes)];
	const cleared = bytesAt(sums, election ? 3 * blockBytes : Math.min(blockBytes, 4 * (sum.end - sum.from)));
	const totals = election ? votes : sums;
	// This loop runs too often to make any object or closure.
	for (let {from} = sum; from < sum.end; from += blockElements) {
		const count = Math.min(blockElements, sum.end - from);
		const first = sum.first + from - sum.from;
		const base = pointers[0]! + (from * width);
		cleared.fill(0);
		for (let index = 0; index < terms.length; index++) {
			const {factor, thinning: {limit, keyA, keyB} = keepsAll} = terms[index]!;
			const values = pointers.at(index - terms.length)! + (from * width);
			const part = parts + (election ? index * blockBytes : 0);
			addTerm(dtype, termKinds[kind], base, values, count, first, limit, keyA, keyB, factor, totals, part);
		}

		for (let index = 0; index < (election ? terms.length : 0); index++) {
			addAgreeing(votes, parts + (index * blockBytes), count, terms[index]!.weight!, sums, weights);
		}

		if (election === 'normalized') {
			divideByWeights(sums, weights, count);
		}

		if (divisor !== 1 || lambda !== 1) {
			scaleSums(sums, count, divisor, lambda);
		}

		if (kind !== 'values') {
			kernels().accumulate(dtype, base, sums, count);
		}

		round(sums, result.dtype, result.pointer + (from * widthOf(result.dtype)), count);
	}
}

function round(singles: number, dtype: FloatDtype, to: number, count: number): void {
	if (dtype === 'BF16') {
		kernels<Kernels>().roundToBfloat(singles, to, count);
	} else {
		kernels().narrow(dtypeCodeOf(dtype), singles, to, count, 1);
	}
}

// The result need not show a NaN, since it may be dropped with its update, or lose an election.
function assertFinite({node, box, source}: Omit<Target, 'pointer'>, {dtype, pointers, count}: Inputs): void {
	const input = node.inputs.find((_, index) => !Number.isFinite(kernels().peak(dtype, pointers[index]!, count)));
	if (input) {
		const files = source.filesOf(input, box).slice(0, 4);
		const message = `${node.name} holds a NaN or an Inf in ${listSome(files, 4)}, so it cannot be merged.`;
		throw new UserError('non-finite', message, {tensor: node.name, files});
	}
}
