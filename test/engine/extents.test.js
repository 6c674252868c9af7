import test from 'ava';
import fc from 'fast-check';
import {Extents} from '#source/engine/extents.js';

const files = ['a', 'b', 'c', 'd'].map(path => ({path}));
const large = 2 ** 27;

const anyExtent = fc.record({
	bytes: fc.constantFrom(0, 10, 4096, large, 2 * large, 2 ** 34),
	file: fc.constantFrom(undefined, ...files),
	offset: fc.constantFrom(0, 64, 128, 2 ** 33),
});

test('large tasks run first, the longest of them first, and the rest as their data lies', t => {
	const property = fc.property(fc.array(anyExtent, {maxLength: 200, size: 'max'}), tasks => {
		const extents = new Extents();
		for (const task of tasks) {
			extents.add(task);
		}

		const urgency = ({bytes}) => bytes >= large ? bytes : 0;
		const expected = [...tasks.entries()].toSorted(([, a], [, b]) =>
			(urgency(b) - urgency(a)) || (files.indexOf(a.file) - files.indexOf(b.file)) || (a.offset - b.offset));
		t.deepEqual([...extents.bestOrder(new Set(files))], expected.map(([index]) => index));
	});
	fc.assert(property, {seed: 1, numRuns: 50});
});
