// DoRA's last step: each row or column of a matrix is scaled to a trained L2 norm.
import {type Box, wholeBox} from '../../core/box.js';
import type {FloatDtype} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Computed} from '../../core/expression.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {convert} from '../worker/floats.js';
import {kernels} from '../worker/kernels.js';
import {withFactor} from './add-low-rank.js';
import {doublesAt, singlesAt, withBuffer} from '../worker/memory.js';
import type {ValueSource} from '../worker/values.js';
import {windowsOf} from '../worker/windows.js';

type Rescaled = Computed<StepTensor> & {operation: 'setNorms'};

// A column's norm takes a pass over the whole matrix, so it is found once for all of a step's windows.
const columnSquares = new WeakMap<Rescaled, Float64Array>();

/** Puts a box at `pointer`. Where rows are scaled, the box holds whole rows. */
export function setNormsInto(source: ValueSource, rescaled: Rescaled, box: Box, pointer: number): void {
	const {axis, inputs} = rescaled;
	const [rows, columns] = box.size as [number, number];
	const line = {start: [box.start[axis]!], size: [box.size[axis]!]};
	const ofColumns = axis === 1 ? squaresOfColumns(source, rescaled) : undefined;
	withSingles(source, inputs[0]!, box, values => {
		const squares = ofColumns?.subarray(line.start[0], line.start[0]! + columns) ?? sumSquares(values, box, 0);
		withBuffer(squares.length * 4, factors => {
			findFactors(source, rescaled, {line, squares}, factors);
			kernels.scaleLines(values, rows, columns, factors, axis);
		});
		convert({dtype: 'F32', pointer: values}, {dtype: rescaled.dtype as FloatDtype, pointer}, rows * columns);
	});
}

function squaresOfColumns(source: ValueSource, rescaled: Rescaled): Float64Array {
	let squares = columnSquares.get(rescaled);
	if (!squares) {
		const total = new Float64Array(rescaled.shape[1]!);
		for (const window of windowsOf(rescaled, wholeBox(rescaled.shape))) {
			withSingles(source, rescaled.inputs[0]!, window, values => {
				for (const [column, sum] of sumSquares(values, window, 1).entries()) {
					total[window.start[1]! + column]! += sum;
				}
			});
		}

		squares = total;
		columnSquares.set(rescaled, squares);
	}

	return squares;
}

function sumSquares(values: number, {size}: Box, axis: number): Float64Array {
	return withBuffer(size[axis]! * 8, sums => {
		kernels.sumLineSquares(values, size[0]!, size[1]!, sums, axis);
		return Float64Array.from(doublesAt(sums, size[axis]!));
	});
}

// Torch rounds the norm, and then the quotient, to the matrix's dtype.
function findFactors(
	source: ValueSource,
	{name, dtype, inputs}: Rescaled,
	{line, squares}: {line: Box; squares: Float64Array},
	factors: number,
): void {
	const count = squares.length;
	singlesAt(factors, count).set(squares.map(sum => Math.sqrt(sum)));
	roundTo(dtype as FloatDtype, factors, count);
	withFactor(source, inputs[1]!, line, wanted => {
		const norms = singlesAt(factors, count);
		norms.set(singlesAt(wanted, count).map((norm, index) => norm / norms[index]!));
	});
	roundTo(dtype as FloatDtype, factors, count);
	if (!singlesAt(factors, count).every(factor => Number.isFinite(factor))) {
		const message = `DoRA cannot be merged into ${name}: one of its updated outputs has a norm of 0 or NaN.`;
		throw new UserError('non-finite-adapter', message, {tensor: name});
	}
}

function roundTo(dtype: FloatDtype, singles: number, count: number): void {
	withBuffer(count * 4, pointer => {
		convert({dtype: 'F32', pointer: singles}, {dtype, pointer}, count);
		convert({dtype, pointer}, {dtype: 'F32', pointer: singles}, count);
	});
}

function withSingles(source: ValueSource, input: StepExpression, box: Box, use: (pointer: number) => void): void {
	if (input.dtype === 'F32') {
		source.withValues(input, box, use);
	} else {
		source.withValues({...input, dtype: 'F32', operation: 'cast', inputs: [input]}, box, use);
	}
}
