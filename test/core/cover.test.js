import test from 'ava';
import fc from 'fast-check';
import {cuts, partition, pointsOf, shapes, shapesWithBox} from '../helpers/boxes.js';
import {findFlaw} from '#source/core/cover.js';

test('any partition covers its tensor', t => {
	fc.assert(fc.property(shapes, cuts, (shape, where) => {
		t.is(findFlaw(shape, partition(shape, where).toReversed()), undefined);
	}), {seed: 3});
});

test('with one part moved, the proof agrees with a count of every element', t => {
	fc.assert(fc.property(shapesWithBox, cuts, ([shape, other], where) => {
		const boxes = partition(shape, where).with(0, other);
		const held = boxes.flatMap(box => pointsOf(box)).map(String);
		const count = point => held.filter(each => each === String(point)).length;
		const flaw = findFlaw(shape, boxes);
		t.is(flaw === undefined, pointsOf({start: shape.map(() => 0), size: shape}).every(point => count(point) === 1));
		t.true(!flaw || (flaw.kind === 'gap' ? count(flaw.at) === 0 : count(flaw.at) > 1));
	}), {seed: 4});
});

test('a gap and an overlap of the same size do not cancel', t => {
	t.deepEqual(findFlaw([4], [{start: [0], size: [2]}, {start: [1], size: [2]}]), {kind: 'overlap', at: [1]});
});

test('a part that reaches outside is a flaw', t => {
	t.is(findFlaw([4], [{start: [0], size: [5]}]).kind, 'outside');
});
