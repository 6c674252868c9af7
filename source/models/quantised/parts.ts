// What the readers of the schemes share: finding the parts of a quantised weight, and checking their shapes.
import type {Buffer} from 'node:buffer';
import * as v from 'valibot';
import {sameNumbers} from '../../core/box.js';
import {type Dtype, type FloatDtype, isFloat} from '../../core/dtypes.js';
import {UserError, corrupt, incomplete} from '../../core/errors.js';
import {type Expression, isStored} from '../../core/expression.js';
import {bytesOf} from '../../core/pieces.js';
import {formatShape} from '../../core/text.js';
import {reshape} from '../../core/views.js';
import {dequantise} from '../../engine/operations/dequantise.js';
import {count} from '../../formats/codecs/schema.js';
import {readSmallTensor} from '../../formats/reading/scalar.js';

/** `decode` gives the weight under the name that it has in a plain model. */
export type QuantisedWeight = {decode: (dtype: FloatDtype) => Expression; dtype?: FloatDtype};

/** Given any tensor of a model, it takes the parts of the weight whose codes that is, if any. */
export type SchemeReader = (tensor: Expression, parts: Parts) => QuantisedWeight | undefined;

export const positiveCount = v.pipe(count, v.minValue(1));

export function undecodable(reason: string, fields: Record<string, unknown> = {}): UserError {
	return new UserError('unsupported-quantisation', `The weights cannot be decoded: ${reason}.`, fields);
}

const familiarPart = /^(?:bias|(?:input|output|activation|[qkv])_\w+|weight(?:[._].+)?|SCB|\w+_proj\w*)$/;

/** A model's tensors, from which readers take those that they account for. */
export class Parts {
	readonly left: Map<string, Expression>;

	constructor(tensors: Expression[]) {
		this.left = new Map(tensors.map(tensor => [tensor.name, tensor]));
	}

	take(name: string): Expression | undefined {
		const tensor = this.left.get(name);
		this.left.delete(name);
		return tensor;
	}

	/** A part that `codes` mean nothing without. */
	require(name: string, codes: Expression): Expression {
		const tensor = this.take(name);
		if (tensor) {
			return tensor;
		}

		// Then it is more likely a variant of the scheme than a damaged model.
		const module = codes.name.slice(0, codes.name.lastIndexOf('.') + 1);
		const strange = [...this.left.keys()]
			.find(other => module !== '' && other.startsWith(module) && !familiarPart.test(other.slice(module.length)));
		throw strange === undefined
			? incomplete(undefined, `${codes.name} is quantised, but its ${name} is missing.`, codes.name)
			: undecodable(`${codes.name} has ${strange}, and no ${name}`, {tensor: codes.name});
	}
}

/** `block` for the last two axes of `shape`. Any others count experts, which share no scales. */
export const blockWithin = (shape: number[], block: number[]): number[] =>
	[...shape.slice(0, -2).map(() => 1), ...block];

export const gridOf = (shape: number[], block: number[]): number[] =>
	shape.map((length, axis) => Math.ceil(length / block[axis]!));

const withoutLastOnes = (shape: number[]): number[] => shape.slice(0, shape.findLastIndex(length => length !== 1) + 1);

/** One scale may be saved as `[]` or `[1]`, and a column of them as `[rows]`. */
export const hasShape = (tensor: Expression, shape: number[]): boolean =>
	sameNumbers(withoutLastOnes(tensor.shape), withoutLastOnes(shape));

/** `reason` goes on from "but", and ends in a verb such as "needs". */
export function wrongShape(tensor: Expression, shape: number[], reason: string): UserError {
	const message = `${tensor.name} is ${formatShape(tensor.shape)}, but ${reason} ${formatShape(shape)}.`;
	return corrupt(undefined, message, tensor.name);
}

export function inShape(tensor: Expression, shape: number[], reason: string): Expression {
	if (!hasShape(tensor, shape)) {
		throw wrongShape(tensor, shape, reason);
	}

	return reshape(tensor, shape);
}

export function requireDtype(tensor: Expression, ...dtypes: Dtype[]): Expression {
	if (!dtypes.includes(tensor.dtype)) {
		throw undecodable(`${tensor.name} is ${tensor.dtype}, and not ${dtypes.join(' or ')}`, {tensor: tensor.name});
	}

	return tensor;
}

export const needsFor = (shape: number[], block: number[]): string =>
	`a weight of ${formatShape(shape)} in blocks of ${formatShape(block)} needs`;

/** A scale for each block of a weight, as floats. Scales in bytes are powers of two, unless they are E4M3. */
export function scalesFor(stored: Expression, shape: number[], block: number[], divisor?: Expression): Expression {
	const codes = inShape(stored, gridOf(shape, block), needsFor(shape, block));
	if (isFloat(codes.dtype) && !divisor) {
		return codes;
	}

	const code = requireDtype(codes, 'F8_E4M3', 'F8_E8M0', 'U8').dtype === 'F8_E4M3' ? 'e4m3' : 'e8m0';
	return dequantise({name: codes.name, shape: codes.shape, codes, code, divisor}, 'F32');
}

const mostBytesOfSettings = 4096;

/** The bytes of a tensor that holds settings, such as a weight's shape. */
export function settingBytesOf(tensor: Expression): Buffer {
	const bytes = isStored(tensor) && bytesOf(tensor) <= mostBytesOfSettings ? readSmallTensor(tensor) : undefined;
	if (!bytes) {
		throw undecodable(`${tensor.name} is damaged, or is not stored in one piece`, {tensor: tensor.name});
	}

	return bytes;
}
