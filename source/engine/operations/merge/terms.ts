// What the merge methods share: their inputs side by side in a worker's memory, and a weighted sum of those.
import {type Box, denseStrides, offsetOf, sameNumbers, volume, wholeBox, windows} from '../../../core/box.js';
import {type FloatDtype, widthOf} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, cast, headerOf} from '../../../core/expression.js';
import {listSome} from '../../../core/text.js';
import {dtypeCodeOf, kernels} from '../../worker/kernels.js';
import {bytesAt, withBuffer, zeroAfter} from '../../worker/memory.js';
import {countNonFinite} from '../../worker/scan.js';
import type {OperationNode, ValueSource} from '../operation.js';

/** What a term takes from its model: its values, or all, the largest or a random few of its updates to the base. */
export const termKinds = {values: 0, updates: 1, largest: 2, random: 3} as const;

/** One model's part in a sum. kernels/merge.ts describes the fields. */
export type Term = {values: number; factor: number; weight?: number; limit?: number; keys?: [number, number]};

/** A box of each input. `dtype` is the kernels' code for the one that they all have. */
export type Inputs = {dtype: number; pointers: number[]; count: number};

/** Elements `from` to `end` of a box, which follow each other in the tensor too, from its element `first` on. */
export type Run = {from: number; end: number; first: number};

export type Sum = {
	kind: keyof typeof termKinds;
	/** Unless the terms are values, the first input is the base. */
	terms: Term[];
	lambda?: number;
} & ({divisor?: number} | {elects: true; normalizes: boolean});

/* eslint max-params: off -- WebAssembly takes only numbers. */
type SumKernel = (
	dtype: number, kind: number, base: number, terms: number, termsEnd: number, from: number, end: number,
	origin: number, toDtype: number, to: number, lambda: number, divisorOrNormalizes: number,
) => void;

const termBytes = 24;

/** The part of a node that every method has. The kernels read one dtype, and compute in float32. */
export function mergeOf(tensors: Expression[], dtype: Exclude<FloatDtype, 'F64'>) {
	const first = tensors[0]!;
	const isReadable = first.dtype !== 'F64' && tensors.every(tensor => tensor.dtype === first.dtype);
	return {...headerOf(first), dtype, inputs: tensors.map(tensor => isReadable ? tensor : cast(tensor, 'F32'))};
}

export const sumInFloat32 = (numbers: number[]): number =>
	numbers.reduce((sum, number) => Math.fround(sum + Math.fround(number)), 0);

/** Lends `use` a box of every input, each followed by zeros. */
export function withInputs<Result>(
	{inputs}: Pick<OperationNode, 'inputs'>,
	box: Box,
	source: ValueSource,
	use: (inputs: Inputs) => Result,
): Result {
	const {dtype} = inputs[0]!;
	const count = volume(box.size);
	const withRest = (pointers: number[]): Result => pointers.length === inputs.length
		? use({dtype: dtypeCodeOf(dtype), pointers, count})
		: source.withValues(inputs[pointers.length]!, box, pointer => {
			zeroAfter(pointer, count * widthOf(dtype));
			return withRest([...pointers, pointer]);
		});
	return withRest([]);
}

export function withTerms<Result>(terms: Term[], use: (pointer: number) => Result): Result {
	return withBuffer(terms.length * termBytes, pointer => {
		const {buffer} = bytesAt(pointer, 0);
		const [integers, floats] = [new Int32Array(buffer, pointer), new Float32Array(buffer, pointer)];
		for (const [index, {values, factor, weight = 0, limit = 0, keys = [0, 0]}] of terms.entries()) {
			integers.set([values, 0, 0, limit, ...keys], index * termBytes / 4);
			floats.set([factor, weight], (index * termBytes / 4) + 1);
		}

		return use(pointer);
	});
}

/** A box in row-major order, cut where it is not contiguous in its tensor, and before the elements `cuts`. */
export function * runsOf(shape: number[], box: Box, cuts: number[]): Generator<Run> {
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
	sumsOf: (inputs: Inputs) => Iterable<Run & Sum>,
): number {
	const {sumTerms, electTerms} = kernels<{sumTerms: SumKernel; electTerms: SumKernel}>();
	withInputs(node, box, source, inputs => {
		assertFinite({node, box, source}, inputs);
		for (const sum of sumsOf(inputs)) {
			const {kind, terms, from, end, first, lambda = 1} = sum;
			const [kernel, last] = 'elects' in sum ? [electTerms, Number(sum.normalizes)] : [sumTerms, sum.divisor ?? 1];
			withTerms(terms, table => {
				const read = [inputs.pointers[0]!, table, table + (terms.length * termBytes), from, end] as const;
				kernel(inputs.dtype, termKinds[kind], ...read, first - from, dtypeCodeOf(node.dtype), pointer, lambda, last);
			});
		}
	});
	return countNonFinite({dtype: node.dtype, pointer, count: volume(box.size)}).inf;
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
