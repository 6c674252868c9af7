import {type Box, sameNumbers, volume} from '../../core/box.js';
import {type FloatDtype, isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Computed, type Expression, headerOf, shapeMismatch} from '../../core/expression.js';
import {formatShape} from '../../core/text.js';
import type {StepExpression} from '../steps.js';
import {type Floats, chunksOf, convertFloats, skip, withDoubles} from '../worker/floats.js';
import {dtypeCodeOf, kernels} from '../worker/kernels.js';
import {doublesAt, withBuffer} from '../worker/memory.js';
import {countNonFinite} from '../worker/scan.js';
import type {Operation, OperationNode, ValueSource} from './operation.js';

type Settings = {weights?: number[]};
type Sum = OperationNode<Settings>;

/** Without `weights` it is the plain mean as torch computes it: a sum in float32, then one division. */
export function weightedSum(inputs: Expression[], options: Settings & {dtype: FloatDtype}): Computed & Settings {
	const first = inputs[0]!;
	const misfit = inputs.find(input => !isFloat(input.dtype) || !sameNumbers(input.shape, first.shape));
	if (misfit) {
		throw shapeMismatch(misfit, `averaged as floats of shape ${formatShape(first.shape)}`);
	}

	return {...headerOf(first), dtype: options.dtype, operation: 'weightedSum', weights: options.weights, inputs};
}

const operation: Operation<Settings> = {compute};
export default operation;

/** A NaN is refused. */
function compute(sum: Sum, box: Box, pointer: number, source: ValueSource): number {
	const result = {dtype: sum.dtype as FloatDtype, pointer, count: volume(box.size)};
	if (sum.weights !== undefined || sum.dtype === 'F64') {
		sumDoubles(source, sum, box, result);
	} else {
		meanOfSingles(source, sum, box, result);
	}

	// A NaN in any input reaches the result, so the inputs need a second look only if that is not finite.
	const {nan, inf} = countNonFinite(result);
	if (nan + inf === 0) {
		return 0;
	}

	const inherited = countInfinitePlaces(source, sum, box);
	if (nan > 0) {
		const cause = 'infinite values in the inputs cancel, or have a weight of 0';
		throw new UserError('nan-in-average', `The average of ${sum.name} is NaN: ${cause}.`, {tensor: sum.name});
	}

	return inf - inherited;
}

function forEachInput(source: ValueSource, sum: Sum, box: Box, use: (values: Floats, index: number) => void): void {
	for (const [index, input] of sum.inputs.entries()) {
		source.withValues(input, box, pointer => {
			use({dtype: input.dtype as FloatDtype, pointer}, index);
		});
	}
}

// What torch computes: float32 additions in argument order, and one division.
function meanOfSingles(source: ValueSource, sum: Sum, box: Box, result: Floats): void {
	const count = volume(box.size);
	withBuffer(count * 4, sums => {
		forEachInput(source, sum, box, (values, index) => {
			if (index === 0) {
				// Start from the first input, not from zero: 0 + -0 loses the sign.
				convertFloats(values, {dtype: 'F32', pointer: sums}, count);
			} else if (values.dtype === 'F64') {
				kernels().demote(values.pointer, values.pointer, count);
				kernels().accumulate(dtypeCodeOf('F32'), values.pointer, sums, count);
			} else {
				kernels().accumulate(dtypeCodeOf(values.dtype), values.pointer, sums, count);
			}
		});
		kernels().narrow(dtypeCodeOf(result.dtype), sums, result.pointer, count, sum.inputs.length);
	});
}

// Products rounded to float32 would lose digits where terms cancel.
function sumDoubles(source: ValueSource, sum: Sum, box: Box, result: Floats): void {
	const count = volume(box.size);
	withBuffer(count * 8, sums => {
		forEachInput(source, sum, box, (values, index) => {
			const weight = sum.weights?.[index] ?? (1 / sum.inputs.length);
			for (const [done, length] of chunksOf(count)) {
				withDoubles(skip(values, done), length, doubles => {
					kernels().accumulateScaled(doubles, sums + (done * 8), length, weight, index === 0);
				});
			}
		});
		convertFloats({dtype: 'F64', pointer: sums}, result, count);
	});
}

/** How many elements are infinite in some input. */
function countInfinitePlaces(source: ValueSource, sum: Sum, box: Box): number {
	const count = volume(box.size);
	const isInfinite = new Uint8Array(count);
	forEachInput(source, sum, box, (floats, input) => {
		withDoubles(floats, count, doubles => {
			const values = doublesAt(doubles, count);
			if (values.includes(Number.NaN)) {
				throw nanInInput(sum.inputs[input]!, source.filesOf(sum.inputs[input]!, box));
			}

			for (let index = 0; index < count; index++) {
				isInfinite[index]! |= Number(!Number.isFinite(values[index]));
			}
		});
	});
	return isInfinite.reduce((total, flag) => total + flag, 0);
}

function nanInInput({name}: StepExpression, paths: string[]): UserError {
	const files = paths.slice(0, 4);
	const fact = `${name} holds a NaN in ${files.join(' or ')}.`;
	const message = `${fact} A checkpoint with a NaN cannot be averaged.`;
	return new UserError('nan-in-average', message, {tensor: name, files});
}
