import test from 'ava';
import {ScanSchedule} from '#source/watch/scan-schedule.js';

const settled = (count, fileCount) => Array.from({length: count}, (_, index) => ({
	name: `step_${index}`, fileSummary: {fileCount}, verdict: {status: 'ok'}, surveyedAt: 1, changedAt: 0,
}));

/** The saves looked at by a scan every two seconds. */
function looks(saves, scans, hints = []) {
	const rota = new ScanSchedule();
	return Array.from({length: scans}, (_, scan) => [...rota.due(saves, new Set(hints), (scan + 1) * 2000)].map(save => Object.assign(save, {surveyedAt: (scan + 1) * 2000}))).flat();
}

test('a quiet run of wide checkpoints costs under 150 files a second, and each still gets its turn', t => {
	const seen = looks(settled(40, 1000), 1000);
	t.true(seen.length * 1000 / 2000 < 150);
	t.is(new Set(seen).size, 40);
});

test('the newest of a narrow run is looked at in every scan', t => {
	const saves = settled(500, 10);
	t.is(looks(saves, 20).filter(save => save === saves.at(-1)).length, 20);
});

test('a wide save that has no verdict yet, or that an event names, is looked at in every scan', t => {
	const saves = settled(40, 1000);
	saves[39].verdict = undefined;
	const seen = looks(saves, 20, ['step_20']);
	t.deepEqual([20, 39].map(index => seen.filter(save => save === saves[index]).length), [20, 20]);
});
