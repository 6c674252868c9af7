import {type Box, volume} from './box.js';

export type Flaw = {kind: 'gap' | 'overlap' | 'outside'; at: number[]};

/** Proves that non-empty boxes cover a shape exactly, or returns an element at which they do not. */
export function findFlaw(shape: readonly number[], boxes: readonly Box[]): Flaw | undefined {
	const isInside = ({start, size}: Box): boolean =>
		shape.every((length, axis) => start[axis]! >= 0 && start[axis]! + size[axis]! <= length);
	const outside = boxes.find(box => !isInside(box));
	if (outside) {
		return {kind: 'outside', at: outside.start};
	}

	return volume(shape) === 0 ? undefined : sweep(shape, boxes, []);
}

// Walks along one axis, from each place where a box starts or ends to the next. The boxes that span such a stretch
// must cover the remaining axes exactly, which the recursion checks. `at` is the position on the axes before.
function sweep(shape: readonly number[], boxes: readonly Box[], at: number[]): Flaw | undefined {
	const axis = at.length;
	if (axis === shape.length) {
		return boxes.length === 1 ? undefined : {kind: boxes.length === 0 ? 'gap' : 'overlap', at};
	}

	const end = (box: Box): number => box.start[axis]! + box.size[axis]!;
	const waiting = boxes.toSorted((a, b) => b.start[axis]! - a.start[axis]!);
	let present: Box[] = [];
	let cut = 0;
	while (cut < shape[axis]!) {
		while (waiting.at(-1)?.start[axis] === cut) {
			present.push(waiting.pop()!);
		}

		const flaw = sweep(shape, present, [...at, cut]);
		if (flaw) {
			return flaw;
		}

		let next = waiting.at(-1)?.start[axis] ?? shape[axis]!;
		for (const box of present) {
			next = Math.min(next, end(box));
		}

		present = present.filter(box => end(box) > next);
		cut = next;
	}

	return undefined;
}
