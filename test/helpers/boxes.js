import fc from 'fast-check';

export const shapes = fc.array(fc.integer({min: 1, max: 6}), {maxLength: 4});

const boxIn = shape => fc.tuple(...shape.map(length => fc.tuple(fc.nat(length - 1), fc.nat(length - 1))))
	.map(ends => ({start: ends.map(pair => Math.min(...pair)), size: ends.map(([a, b]) => Math.abs(a - b) + 1)}));

export const shapesWithBox = shapes.chain(shape => fc.tuple(fc.constant(shape), boxIn(shape)));

/** A box's elements in row-major order, each as its indices. */
export function pointsOf({start, size}) {
	if (size.length === 0) {
		return [[]];
	}

	const inner = pointsOf({start: start.slice(1), size: size.slice(1)});
	return Array.from({length: size[0]}, (_, index) => inner.map(point => [start[0] + index, ...point])).flat();
}

export function flatIndex(point, shape) {
	let index = 0;
	for (const [axis, length] of shape.entries()) {
		index = (index * length) + point[axis];
	}

	return index;
}

/** Boxes that cover a shape exactly, from a list of random numbers that say where to cut. */
export function partition(shape, cuts) {
	const boxes = [{start: shape.map(() => 0), size: shape}];
	for (const [which, axis, where] of shape.length > 0 ? cuts.map(([a, b, c]) => [a, b % shape.length, c]) : []) {
		const {start, size} = boxes[which % boxes.length];
		const at = where % size[axis];
		if (at > 0) {
			const before = {start, size: size.with(axis, at)};
			const after = {start: start.with(axis, start[axis] + at), size: size.with(axis, size[axis] - at)};
			boxes.splice(which % boxes.length, 1, before, after);
		}
	}

	return boxes;
}

export const cuts = fc.array(fc.tuple(fc.nat(), fc.nat(), fc.nat()), {maxLength: 8});
