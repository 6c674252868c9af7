// Where the elements of a view come from.
import {
	type Box, boxesOfRun, denseStrides, intersect, offsetOf, sameNumbers, volume, wholeBox, windows,
} from './box.js';
import type {Expression, Header, View} from './expression.js';

/** A box of an input, and where it goes in a row-major box of the view. `offset` and `strides` count elements. */
export type InputPlacement<Stored> = {input: Expression<Stored>; box: Box; offset: number; strides: number[]};

/** The boxes of its inputs that make up a non-empty box of a view. */
export function inputPlacements<Stored extends Header>(view: View<Stored>, box: Box): Array<InputPlacement<Stored>> {
	const input = view.inputs[0]!;
	const strides = denseStrides(box.size);
	switch (view.kind) {
		case 'slice': {
			const start = box.start.map((index, axis) => index + view.start[axis]!);
			return [{input, box: {start, size: box.size}, offset: 0, strides}];
		}

		case 'permute': {
			const inverse = view.order.map((_, axis) => view.order.indexOf(axis));
			const inInputOrder = (values: number[]): number[] => inverse.map(axis => values[axis]!);
			const inputBox = {start: inInputOrder(box.start), size: inInputOrder(box.size)};
			return [{input, box: inputBox, offset: 0, strides: inInputOrder(strides)}];
		}

		case 'concat': {
			return concatPlacements(view, box);
		}

		case 'reshape': {
			return sameNumbers(box.size, view.shape)
				? [{input, box: wholeBox(input.shape), offset: 0, strides: denseStrides(input.shape)}]
				: reshapePlacements(input, view.shape, box);
		}
	}
}

/** Whether a placement fills one unbroken run, in the input's own order. */
export function isContiguous({box, strides}: Pick<InputPlacement<unknown>, 'box' | 'strides'>): boolean {
	return denseStrides(box.size).every((stride, axis) => box.size[axis] === 1 || stride === strides[axis]);
}

function concatPlacements<Stored extends Header>(
	{inputs, starts, axis}: View<Stored> & {kind: 'concat'},
	box: Box,
): Array<InputPlacement<Stored>> {
	const strides = denseStrides(box.size);
	const origin = box.start.map(() => 0);
	// A fused tensor has an input for each expert, and is read one expert at a time.
	const first = Math.max(0, countBelow(starts, box.start[axis]!) - 1);
	const end = countBelow(starts, box.start[axis]! + box.size[axis]!);
	return inputs.slice(first, end).flatMap((input, skipped) => {
		const index = first + skipped;
		const part = intersect({start: origin.with(axis, starts[index]!), size: input.shape}, box);
		if (!part) {
			return [];
		}

		const start = part.start.with(axis, part.start[axis]! - starts[index]!);
		return [{input, box: {start, size: part.size}, offset: offsetOf(part.start, box.start, strides), strides}];
	});
}

function countBelow(sorted: number[], limit: number): number {
	let [low, high] = [0, sorted.length];
	while (low < high) {
		const middle = (low + high) >>> 1;
		[low, high] = sorted[middle]! < limit ? [middle + 1, high] : [low, middle];
	}

	return low;
}

/** Neighbouring axes of a reshape's input, and the axes `first` to `end` of its result that hold the same elements. */
type AxisGroup = {inputShape: number[]; first: number; end: number};

// Reshaping [6, 5] to [2, 3, 5] has two groups: [6] becomes [2, 3], and [5] stays [5].
function axisGroups(inputShape: number[], shape: number[]): AxisGroup[] {
	const groups: AxisGroup[] = [];
	let [inputEnd, end] = [0, 0];
	while (inputEnd < inputShape.length || end < shape.length) {
		const [inputFirst, first] = [inputEnd, end];
		let inputElements = inputShape[inputEnd++] ?? 1;
		let elements = shape[end++] ?? 1;
		while (inputElements !== elements) {
			if (inputElements < elements) {
				inputElements *= inputShape[inputEnd++]!;
			} else {
				elements *= shape[end++]!;
			}
		}

		groups.push({inputShape: inputShape.slice(inputFirst, inputEnd), first, end: Math.min(end, shape.length)});
	}

	return groups;
}

// Each group of axes gives a list of partial boxes, and every combination of them is a placement.
function reshapePlacements<Stored extends Header>(
	input: Expression<Stored>,
	shape: number[],
	box: Box,
): Array<InputPlacement<Stored>> {
	let placements: Array<InputPlacement<Stored>> = [{input, box: wholeBox([]), offset: 0, strides: []}];
	for (const {inputShape, first, end} of axisGroups(input.shape, shape)) {
		const groupBox = {start: box.start.slice(first, end), size: box.size.slice(first, end)};
		const parts = reshapedBoxes(groupBox, shape.slice(first, end), inputShape);
		const groupStride = volume(box.size.slice(end));
		placements = placements.flatMap(outer => parts.map(({start, size, elementsBefore}) => ({
			input,
			box: {start: [...outer.box.start, ...start], size: [...outer.box.size, ...size]},
			offset: outer.offset + (elementsBefore * groupStride),
			strides: [...outer.strides, ...denseStrides(size).map(stride => stride * groupStride)],
		})));
	}

	return placements;
}

/** The boxes of `inputShape` that hold the elements of a box of `shape`, in row-major order. */
function reshapedBoxes(box: Box, shape: number[], inputShape: number[]): Array<Box & {elementsBefore: number}> {
	const lastPartialAxis = box.size.findLastIndex((length, axis) => length !== shape[axis]);
	const runLength = volume(box.size.slice(Math.max(0, lastPartialAxis)));
	const boxes: Array<Box & {elementsBefore: number}> = [];
	let elementsBefore = 0;
	for (const run of windows(box, runLength)) {
		const from = offsetOf(run.start, wholeBox(shape).start, denseStrides(shape));
		for (const part of boxesOfRun(inputShape, from, from + runLength)) {
			boxes.push({...part, elementsBefore});
			elementsBefore += volume(part.size);
		}
	}

	return boxes;
}

const longestFilledGap = 2 ** 14;

/**
A box of a reshape, with its short gaps filled in. Taking every other column, say, would otherwise need a placement
for each column; it is far cheaper to read them all and drop the unwanted ones in memory.
*/
export function withoutShortGaps(inputShape: number[], shape: number[], box: Box): Box {
	if (sameNumbers(box.size, shape)) {
		return box;
	}

	const filled = {start: [...box.start], size: [...box.size]};
	const strides = denseStrides(shape);
	for (const {first, end} of axisGroups(inputShape, shape)) {
		for (let axis = end - 1; axis > first; axis--) {
			const gap = (shape[axis]! - box.size[axis]!) * strides[axis]!;
			const isRepeated = volume(box.size.slice(first, axis)) > 1;
			if (!isRepeated || gap > longestFilledGap) {
				break;
			}

			filled.start[axis] = 0;
			filled.size[axis] = shape[axis]!;
		}
	}

	return filled;
}
