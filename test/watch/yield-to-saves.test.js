import test from 'ava';
import {createYieldPolicy, lastGrowthOf} from '#source/watch/yield-to-saves.js';

test('jobs pause for 3 s after a save grew, and for at most a minute at a time', t => {
	const afterOneWrite = createYieldPolicy();
	t.deepEqual([0, 2999, 3000].map(now => afterOneWrite(0, now)), [true, true, false]);

	const whileWritingForever = createYieldPolicy();
	const times = [0, 59_999, 60_000, 119_999, 120_000];
	t.deepEqual(times.map(now => whileWritingForever(now, now)), [true, true, false, false, true]);
});

test('only a large save that is not whole yet is landing', t => {
	const save = (status, bytes, metadata) =>
		({row: {status, save: {fileSummary: {bytes}, metadata}}, watched: {grewAt: 5, hasCurrentMetadata: true}});
	const unfinished = save('writing', 10, {format: 'sharded', problem: {status: 'incomplete'}});
	t.is(lastGrowthOf([save('ok', 1e9), unfinished]), 5);
	t.is(lastGrowthOf([save('ok', 1e4), unfinished]), undefined);
	t.is(lastGrowthOf([save('writing', 1e9, {format: 'hf'})]), undefined);
});
