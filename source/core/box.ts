/** A rectangular part of a tensor. */
export type Box = {start: number[]; size: number[]};

export function volume(size: readonly number[]): number {
	let product = 1;
	for (const length of size) {
		product *= length;
	}

	// Huge lengths beside a zero give Infinity times 0.
	return Number.isNaN(product) ? 0 : product;
}

/** Math.max, for lists too long to spread. */
export function largest(values: Iterable<number>, least = 0): number {
	let most = least;
	for (const value of values) {
		most = Math.max(most, value);
	}

	return most;
}

const origins: number[][] = [];

/** Boxes are never changed, so they share their lists. A plan holds one for each of a hundred thousand tensors. */
export function wholeBox(shape: readonly number[]): Box {
	origins[shape.length] ??= shape.map(() => 0);
	return {start: origins[shape.length]!, size: shape as number[]};
}

export function sameNumbers(a: ArrayLike<number>, b: ArrayLike<number>): boolean {
	let index = 0;
	while (index < a.length && a[index] === b[index]) {
		index++;
	}

	return index === a.length && index === b.length;
}

/** The strides of a row-major tensor, in elements. */
export function denseStrides(shape: readonly number[]): number[] {
	const strides = [...shape];
	let stride = 1;
	for (let axis = shape.length - 1; axis >= 0; axis--) {
		strides[axis] = stride;
		stride *= shape[axis]!;
	}

	return strides;
}

/** How many elements lie from the first to the last of a non-empty strided view, both included. */
export function span(size: readonly number[], strides: readonly number[]): number {
	let last = 0;
	for (const [axis, length] of size.entries()) {
		last += (length - 1) * strides[axis]!;
	}

	return last + 1;
}

/** Where `point` lies, in elements, in a view that begins at `origin`. */
export function offsetOf(point: readonly number[], origin: readonly number[], strides: readonly number[]): number {
	let offset = 0;
	for (const [axis, stride] of strides.entries()) {
		offset += (point[axis]! - origin[axis]!) * stride;
	}

	return offset;
}

export function intersect(a: Box, b: Box): Box | undefined {
	const start: number[] = [];
	const size: number[] = [];
	for (let axis = 0; axis < a.start.length; axis++) {
		const from = Math.max(a.start[axis]!, b.start[axis]!);
		const to = Math.min(a.start[axis]! + a.size[axis]!, b.start[axis]! + b.size[axis]!);
		if (to <= from) {
			return undefined;
		}

		start.push(from);
		size.push(to - from);
	}

	return {start, size};
}

/** Whether `inner` is one unbroken run of `outer` in row-major order. */
export function isRunOf(inner: Box, outer: Box): boolean {
	return span(inner.size, denseStrides(outer.size)) === volume(inner.size);
}

/** `box`, narrowed along one axis to `length` entries from `from`, which counts from the box's own start. */
export function slice(box: Box, axis: number, from: number, length: number): Box {
	return {start: box.start.with(axis, box.start[axis]! + from), size: box.size.with(axis, length)};
}

/** Part `index` of `parts` along an axis, as `torch.chunk` cuts it. The last parts may be short or empty. */
export function share(box: Box, axis: number, index: number, parts: number): Box {
	const length = box.size[axis]!;
	const each = Math.ceil(length / parts);
	const from = Math.min(index * each, length);
	return slice(box, axis, from, Math.min(each, length - from));
}

/** Cuts a box into consecutive runs, each a box of at most `most` elements. */
export function * windows(box: Box, most: number): Generator<Box> {
	const elements = volume(box.size);
	if (elements <= most) {
		if (elements > 0) {
			yield box;
		}

		return;
	}

	const axis = box.size.findIndex(length => length > 1);
	const length = box.size[axis]!;
	const step = Math.max(1, Math.floor(most / (elements / length)));
	for (let from = 0; from < length; from += step) {
		yield * windows(slice(box, axis, from, Math.min(step, length - from)), most);
	}
}

/** The boxes, in order, that make up elements `from` to `to` of a flattened tensor: at most two per axis. */
export function * boxesOfRun(shape: readonly number[], from: number, to: number): Generator<Box> {
	if (shape.length === 0) {
		if (to > from) {
			yield wholeBox(shape);
		}

		return;
	}

	const strides = denseStrides(shape);
	let at = from;
	while (at < to) {
		const position = at;
		const start = strides.map((stride, axis) => Math.floor(position / stride) % shape[axis]!);
		const cut = strides.findIndex(stride => position % stride === 0 && stride <= to - position);
		const count = Math.min(Math.floor((to - at) / strides[cut]!), shape[cut]! - start[cut]!);
		yield {start, size: shape.map((length, axis) => axis < cut ? 1 : length).with(cut, count)};
		at += count * strides[cut]!;
	}
}

/** The indices of an axis of this length. */
export const indices = (length: number): number[] => Array.from({length}, (_, index) => index);
