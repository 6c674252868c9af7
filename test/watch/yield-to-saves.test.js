import test from 'ava';
import {createYieldPolicy} from '#source/watch/yield-to-saves.js';

test('jobs pause for 10 s after a save grew, and for at most a minute at a time', t => {
	const afterOneWrite = createYieldPolicy();
	t.deepEqual([0, 9999, 10_000].map(now => afterOneWrite(0, now)), [true, true, false]);

	const whileWritingForever = createYieldPolicy();
	const times = [0, 59_999, 60_000, 119_999, 120_000];
	t.deepEqual(times.map(now => whileWritingForever(now, now)), [true, true, false, false, true]);
});
