import {sameNumbers} from './box.js';
import type {Tensor} from './checkpoint.js';
import {type Dtype, isFloat} from './dtypes.js';
import {UserError} from './errors.js';
import {formatShape} from './text.js';

/** What every tensor has, whether it is stored or derived. */
export type Header = {name: string; dtype: Dtype; shape: number[]; isBuffer?: boolean};

/** Rearranges the elements of its inputs. views.ts makes these. */
export type View<Stored = Tensor> = Header & {inputs: Array<Expression<Stored>>} & (
	| {kind: 'slice'; start: number[]}
	| {kind: 'reshape'}
	| {kind: 'permute'; order: number[]}
	| {kind: 'concat'; axis: number; starts: number[]}
);

/** Computes new values from its inputs, by the entry of engine/operations/table.ts that `operation` names. */
export type Computed<Stored = Tensor> = Header & {operation: string; inputs: Array<Expression<Stored>>};

export type Derived<Stored = Tensor> = View<Stored> | Computed<Stored>;

/**
A tensor that is stored in files, or is derived from such tensors. It is plain data and holds no elements:
a worker evaluates it, one box at a time, when it is written or compared.
*/
export type Expression<Stored = Tensor> = Stored | Derived<Stored>;

export function isStored<Stored extends Header>(expression: Expression<Stored>): expression is Stored {
	return !('inputs' in expression);
}

export function isView<Stored>(derived: Derived<Stored>): derived is View<Stored> {
	return 'kind' in derived;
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
