import {formatShape} from './text.js';
import {sameNumbers} from './box.js';
import {type Dtype, type FloatDtype, isFloat} from './dtypes.js';
import {UserError} from './errors.js';
import type {Tensor} from './checkpoint.js';

/** What every tensor has, whether it is stored or derived. */
export type Header = {name: string; dtype: Dtype; shape: number[]; isBuffer?: boolean};

/** Rearranges the elements of its inputs. views.ts makes these. */
export type View<Stored = Tensor> = Header & {inputs: Array<Expression<Stored>>} & (
	| {operation: 'slice'; start: number[]}
	| {operation: 'reshape'}
	| {operation: 'permute'; order: number[]}
	| {operation: 'concat'; axis: number; starts: number[]}
);

/** Computes new values from its inputs. */
export type Computed<Stored = Tensor> = Header & {inputs: Array<Expression<Stored>>} & (
	| {operation: 'zeros'}
	| {operation: 'cast'}
	| {operation: 'weightedSum'; weights?: number[]}
	| {operation: 'addLowRank'; scale: number; updateDtype: FloatDtype}
	| {operation: 'setNorms'; axis: 0 | 1}
);

export type Derived<Stored = Tensor> = View<Stored> | Computed<Stored>;

/**
A tensor that is stored in files, or is derived from such tensors. It is plain data and holds no elements:
a worker evaluates it, one box at a time, when it is written or compared.
*/
export type Expression<Stored = Tensor> = Stored | Derived<Stored>;

export function isStored<Stored extends Header>(expression: Expression<Stored>): expression is Stored {
	return !('operation' in expression);
}

const viewOperations = new Set(['slice', 'reshape', 'permute', 'concat']);

export function isView<Stored>(derived: Derived<Stored>): derived is View<Stored> {
	return viewOperations.has(derived.operation);
}

export const headerOf = ({name, dtype, shape, isBuffer}: Header): Header => ({name, dtype, shape, isBuffer});

export function named<Kind extends Header>(expression: Kind, name: string): Kind {
	return name === expression.name ? expression : {...expression, name};
}

/** The error for an operation that does not fit its input. `attempt` goes on from "so it cannot be". */
export function shapeMismatch({name, dtype, shape}: Header, attempt: string): UserError {
	const message = `${name} is ${dtype} ${formatShape(shape)}, so it cannot be ${attempt}.`;
	return new UserError('shape-mismatch', message, {tensor: name, dtype, shape});
}

export const zeros = (header: Header): Expression => ({...headerOf(header), operation: 'zeros', inputs: []});

/** Converts between float dtypes by way of float32, as torch does. */
export function cast(input: Expression, dtype: Dtype): Expression {
	if (dtype === input.dtype) {
		return input;
	}

	if (!isFloat(input.dtype) || !isFloat(dtype)) {
		throw shapeMismatch(input, `cast to ${dtype}`);
	}

	return {...headerOf(input), dtype, operation: 'cast', inputs: [input]};
}

/** Without `weights` it is the plain mean as torch computes it: a sum in float32, then one division. */
export function weightedSum(inputs: Expression[], options: {dtype: FloatDtype; weights?: number[]}): Expression {
	const first = inputs[0]!;
	const misfit = inputs.find(input => !isFloat(input.dtype) || !sameNumbers(input.shape, first.shape));
	if (misfit) {
		throw shapeMismatch(misfit, `averaged as floats of shape ${formatShape(first.shape)}`);
	}

	return {...headerOf(first), dtype: options.dtype, operation: 'weightedSum', weights: options.weights, inputs};
}

export type LowRankUpdate = {
	/** [..., rows, rank], which LoRA calls B. */
	up: Expression;
	/** [..., rank, columns], which LoRA calls A. */
	down: Expression;
	scale: number;
	/** The update is rounded to this before it is added. */
	updateDtype: FloatDtype;
};

/** `weights + (up @ down) * scale`, computed in float32 and rounded to the weights' dtype. Leading axes are a batch. */
export function addLowRank(weights: Expression, {up, down, scale, updateDtype}: LowRankUpdate): Expression {
	const rank = up.shape.at(-1) ?? 0;
	const fits = isFloat(weights.dtype) && weights.dtype !== 'F64' && weights.shape.length >= 2 && rank > 0
		&& sameNumbers(up.shape, weights.shape.with(-1, rank))
		&& sameNumbers(down.shape, weights.shape.with(-2, rank));
	if (!fits) {
		throw shapeMismatch(weights, `updated by a product of ${formatShape(up.shape)} and ${formatShape(down.shape)}`);
	}

	const inputs = [weights, cast(up, 'F32'), cast(down, 'F32')];
	return {...headerOf(weights), operation: 'addLowRank', scale, updateDtype, inputs};
}

/** Scales each row (axis 0) or each column (axis 1) of a matrix, so that its L2 norm is the one in `norms`. */
export function setNorms(matrix: Expression, norms: Expression, axis: 0 | 1): Expression {
	if (!isFloat(matrix.dtype) || matrix.shape.length !== 2 || !sameNumbers(norms.shape, [matrix.shape[axis]!])) {
		throw shapeMismatch(matrix, `scaled along axis ${axis} to norms of shape ${formatShape(norms.shape)}`);
	}

	return {...headerOf(matrix), operation: 'setNorms', axis, inputs: [matrix, cast(norms, 'F32')]};
}

/** Whether two expressions do the same to the same stored bytes, so that they are equal without being read. */
export function isSameExpression(a: Expression, b: Expression): boolean {
	if (a.dtype !== b.dtype || !sameNumbers(a.shape, b.shape)) {
		return false;
	}

	if (isStored(a) || isStored(b)) {
		return isStored(a) && isStored(b) && isSameStorage(a, b);
	}

	return settingsOf(a) === settingsOf(b)
		&& a.inputs.length === b.inputs.length
		&& a.inputs.every((input, index) => isSameExpression(input, b.inputs[index]!));
}

function isSameStorage(a: Tensor, b: Tensor): boolean {
	return a.fileTable === b.fileTable && a.storedAs === b.storedAs && sameNumbers(a.pieces, b.pieces);
}

function settingsOf({name, isBuffer, inputs, ...settings}: Derived): string {
	return JSON.stringify(settings);
}
