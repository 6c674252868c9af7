// Views rearrange a tensor as torch's functions of the same names do, without reading it.
// A negative axis counts from the end. The result has the name of its first input.
import {sameNumbers, volume} from './box.js';
import {type Expression, headerOf, shapeMismatch, zeros} from './expression.js';
import {isCount} from './limits.js';
import {formatShape} from './text.js';

/** `length` entries of one axis, from `start`. */
export function narrow(input: Expression, axis: number, start: number, length: number): Expression {
	const index = resolveAxis(input, axis);
	if (!isCount(start) || !isCount(length) || start + length > input.shape[index]!) {
		throw shapeMismatch(input, `cut to ${start}:${start + length} along axis ${axis}`);
	}

	if (length === input.shape[index]) {
		return input;
	}

	// A slice of a slice is one slice, which matters where a model has tens of thousands of experts.
	const outer = 'kind' in input && input.kind === 'slice' ? input : undefined;
	const origin = outer?.start ?? input.shape.map(() => 0);
	const {name, dtype, isBuffer} = input;
	return {
		name,
		dtype,
		shape: input.shape.with(index, length),
		isBuffer,
		kind: 'slice',
		start: origin.with(index, origin[index]! + start),
		inputs: outer?.inputs ?? [input],
	};
}

/** One entry of an axis, without that axis. */
export function select(input: Expression, axis: number, index: number): Expression {
	return reshape(narrow(input, axis, index, 1), input.shape.toSpliced(resolveAxis(input, axis), 1));
}

/** The same elements in row-major order, under another shape. One length may be -1. */
export function reshape(input: Expression, lengths: readonly number[]): Expression {
	const elements = volume(input.shape);
	const shape = lengths.map(length => length === -1 ? elements / -volume(lengths) : length);
	if (!shape.every(length => isCount(length)) || volume(shape) !== elements) {
		throw shapeMismatch(input, `reshaped to ${formatShape([...lengths])}`);
	}

	if (sameNumbers(shape, input.shape)) {
		return input;
	}

	const {name, dtype, isBuffer} = input;
	const inputs = 'kind' in input && input.kind === 'reshape' ? input.inputs : [input];
	return {name, dtype, shape, isBuffer, kind: 'reshape', inputs};
}

/** Axis `i` of the result is axis `axes[i]` of the input. */
export function permute(input: Expression, axes: readonly number[]): Expression {
	const order = axes.map(axis => resolveAxis(input, axis));
	if (order.length !== input.shape.length || new Set(order).size !== order.length) {
		throw shapeMismatch(input, `permuted by ${formatShape([...axes])}`);
	}

	if (order.every((axis, index) => axis === index)) {
		return input;
	}

	const shape = order.map(axis => input.shape[axis]!);
	return {...headerOf(input), shape, kind: 'permute', order, inputs: [input]};
}

export function transpose(input: Expression, axisA: number, axisB: number): Expression {
	const [a, b] = [resolveAxis(input, axisA), resolveAxis(input, axisB)];
	return permute(input, [...input.shape.keys()].with(a, b).with(b, a));
}

/** Joins tensors of one dtype along an axis. They may come from different checkpoints. */
export function concat(inputs: readonly Expression[], axis: number): Expression {
	const first = inputs[0]!;
	const index = resolveAxis(first, axis);
	const otherLengths = ({shape}: Expression): number[] => shape.map((length, at) => at === index ? 0 : length);
	const starts: number[] = [];
	let length = 0;
	for (const input of inputs) {
		if (input.dtype !== first.dtype || !sameNumbers(otherLengths(input), otherLengths(first))) {
			const other = `${first.name}, which is ${first.dtype} ${formatShape(first.shape)}`;
			throw shapeMismatch(input, `joined along axis ${axis} to ${other}`);
		}

		starts.push(length);
		length += input.shape[index]!;
	}

	if (inputs.length === 1) {
		return first;
	}

	const shape = first.shape.with(index, length);
	return {...headerOf(first), shape, kind: 'concat', axis: index, starts, inputs: [...inputs]};
}

/** Joins tensors of one shape along a new axis. */
export function stack(inputs: readonly Expression[], axis: number): Expression {
	const index = axis < 0 ? axis + inputs[0]!.shape.length + 1 : axis;
	return concat(inputs.map(input => reshape(input, input.shape.toSpliced(index, 0, 1))), index);
}

/** Appends zeros along an axis, until it has `length` entries. */
export function pad(input: Expression, axis: number, length: number): Expression {
	const index = resolveAxis(input, axis);
	const added = length - input.shape[index]!;
	if (!isCount(added)) {
		throw shapeMismatch(input, `padded to ${length} along axis ${axis}`);
	}

	const padding = zeros({...headerOf(input), shape: input.shape.with(index, added)});
	return added === 0 ? input : concat([input, padding], index);
}

function resolveAxis(input: Expression, axis: number): number {
	const index = axis < 0 ? axis + input.shape.length : axis;
	if (!isCount(index) || index >= input.shape.length) {
		throw shapeMismatch(input, `indexed along axis ${axis}`);
	}

	return index;
}
