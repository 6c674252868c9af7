// For operations that work on whole blocks of values, as quantisers do.
import {type Box, volume} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import type {StepExpression} from '../steps.js';
import {withBuffer} from '../worker/memory.js';
import type {ValueSource} from './operation.js';

/** The blocks that a box touches, as a box of their grid. `block` has a length for each axis. */
export function blocksUnder({start, size}: Box, block: readonly number[]): Box {
	const first = start.map((from, axis) => Math.floor(from / block[axis]!));
	const end = size.map((length, axis) => Math.ceil((start[axis]! + length) / block[axis]!));
	return {start: first, size: end.map((index, axis) => index - first[axis]!)};
}

/** The elements of a box of blocks, in a tensor of `shape`. The blocks at its edges may be short. */
export function elementsOfBlocks(blocks: Box, block: readonly number[], shape: readonly number[]): Box {
	const start = blocks.start.map((index, axis) => index * block[axis]!);
	return {start, size: blocks.size.map((count, axis) => Math.min(count * block[axis]!, shape[axis]! - start[axis]!))};
}

/** The smallest box of whole blocks that holds `box`. */
export function roundOutToBlocks(box: Box, block: readonly number[], shape: readonly number[]): Box {
	return elementsOfBlocks(blocksUnder(box, block), block, shape);
}

/** As `withValues`, for a box that may be larger than the input's own windows. Only its values are held whole. */
export function withWholeBox<Result>(
	source: ValueSource,
	input: StepExpression,
	box: Box,
	use: (pointer: number) => Result,
): Result {
	const width = widthOf(input.dtype);
	return withBuffer(volume(box.size) * width, pointer => {
		let at = pointer;
		for (const window of source.windowsOf(input, box)) {
			source.evaluate(input, window, at);
			at += volume(window.size) * width;
		}

		return use(pointer);
	});
}

/** Lends `use` a buffer of each size. */
export function withBuffers<Result>([bytes, ...rest]: number[], use: (pointers: number[]) => Result): Result {
	return bytes === undefined
		? use([])
		: withBuffer(bytes, first => withBuffers(rest, others => use([first, ...others])));
}
