import test from 'ava';
import fc from 'fast-check';
import {flatIndex, pointsOf, shapes, shapesWithBox} from '../helpers/boxes.js';
import {boxesOfRun, share, volume, wholeBox, windows} from '#source/core/box.js';

const indices = (boxes, shape) => [...boxes].flatMap(box => pointsOf(box)).map(point => flatIndex(point, shape));

test('rows are shared out as torch.chunk does, with empty shares last', t => {
	const rows = (count, ranks) =>
		Array.from({length: ranks}, (_, rank) => share(wholeBox([count]), 0, rank, ranks).size[0]);
	t.deepEqual(rows(101, 4), [26, 26, 26, 23]);
	t.deepEqual(rows(9, 4), [3, 3, 3, 0]);
	t.deepEqual(rows(2, 4), [1, 1, 0, 0]);
	t.deepEqual(rows(0, 2), [0, 0]);
});

test('the boxes of a flat run hold its elements in order', t => {
	fc.assert(fc.property(shapes, fc.nat(), fc.nat(), (shape, a, b) => {
		const [from, to] = [a, b].map(end => end % (volume(shape) + 1)).toSorted((x, y) => x - y);
		const expected = Array.from({length: to - from}, (_, index) => from + index);
		t.deepEqual(indices(boxesOfRun(shape, from, to), shape), expected);
	}), {seed: 1});
});

test('windows hold a box\'s elements in order, and none is too large', t => {
	fc.assert(fc.property(shapesWithBox, fc.integer({min: 1, max: 40}), ([shape, box], most) => {
		t.deepEqual(indices(windows(box, most), shape), indices([box], shape));
		t.true([...windows(box, most)].every(({size}) => volume(size) <= most));
	}), {seed: 2});
});
