// DoRA's last step: each row or column of a matrix is scaled to a trained L2 norm.
import {type Box, sameNumbers, wholeBox} from '../../core/box.js';
import {type FloatDtype, isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Computed, type Expression, cast, headerOf, shapeMismatch} from '../../core/expression.js';
import {formatShape} from '../../core/text.js';
import type {StepExpression} from '../steps.js';
import {convertFloats} from '../worker/floats.js';
import {kernels} from '../worker/kernels.js';
import {doublesAt, singlesAt, withBuffer} from '../worker/memory.js';
import {withFactor} from './add-low-rank.js';
import type {Operation, OperationNode, ValueSource} from './operation.js';

type Settings = {axis: 0 | 1};
type Rescaled = OperationNode<Settings>;

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	sumLineSquares: (from: number, rows: number, columns: number, sums: number, axis: number) => void;
	scaleLines: (matrix: number, rows: number, columns: number, factors: number, axis: number) => void;
};

// A column's norm takes a pass over the whole matrix, so it is found once for all of a step's windows.
const columnSquares = new WeakMap<Rescaled, Float64Array>();

/** Scales each row (axis 0) or each column (axis 1) of a matrix, so that its L2 norm is the one in `norms`. */
export function setNorms(matrix: Expression, norms: Expression, axis: 0 | 1): Computed & Settings {
	if (!isFloat(matrix.dtype) || matrix.shape.length !== 2 || !sameNumbers(norms.shape, [matrix.shape[axis]!])) {
		throw shapeMismatch(matrix, `scaled along axis ${axis} to norms of shape ${formatShape(norms.shape)}`);
	}

	return {...headerOf(matrix), operation: 'setNorms', axis, inputs: [matrix, cast(norms, 'F32')]};
}

const operation: Operation<Settings> = {
	roundOut: ({axis, shape}, box) =>
		axis === 0 ? {start: box.start.with(1, 0), size: box.size.with(1, shape[1]!)} : box,
	inputBoxes: ({axis, shape}, box) => [axis === 0 ? box : wholeBox(shape), linesOf(box, axis)],
	// A row's norm needs the whole row, however long.
	cost: ({shape}) => ({leastElements: shape[1], largeInputs: 1}),
	compute,
};

export default operation;

/** The rows or the columns that a box of the matrix touches, as a box of the norms. */
const linesOf = ({start, size}: Box, axis: number): Box => ({start: [start[axis]!], size: [size[axis]!]});

function compute(rescaled: Rescaled, box: Box, pointer: number, source: ValueSource): number {
	const {axis, inputs} = rescaled;
	const [rows, columns] = box.size as [number, number];
	const line = linesOf(box, axis);
	const ofColumns = axis === 1 ? squaresOfColumns(source, rescaled) : undefined;
	withSingles(source, inputs[0]!, box, values => {
		const squares = ofColumns?.subarray(line.start[0], line.start[0]! + columns) ?? sumSquares(values, box, 0);
		withBuffer(squares.length * 4, factors => {
			findFactors(source, rescaled, {line, squares}, factors);
			kernels<Kernels>().scaleLines(values, rows, columns, factors, axis);
		});
		convertFloats({dtype: 'F32', pointer: values}, {dtype: rescaled.dtype as FloatDtype, pointer}, rows * columns);
	});
	return 0;
}

function squaresOfColumns(source: ValueSource, rescaled: Rescaled): Float64Array {
	let squares = columnSquares.get(rescaled);
	if (!squares) {
		const total = new Float64Array(rescaled.shape[1]!);
		for (const window of source.windowsOf(rescaled, wholeBox(rescaled.shape))) {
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
		kernels<Kernels>().sumLineSquares(values, size[0]!, size[1]!, sums, axis);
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
		convertFloats({dtype: 'F32', pointer: singles}, {dtype, pointer}, count);
		convertFloats({dtype, pointer}, {dtype: 'F32', pointer: singles}, count);
	});
}

function withSingles(source: ValueSource, input: StepExpression, box: Box, use: (pointer: number) => void): void {
	if (input.dtype === 'F32') {
		source.withValues(input, box, use);
	} else {
		source.withValues({...input, dtype: 'F32', operation: 'cast', inputs: [input]}, box, use);
	}
}
