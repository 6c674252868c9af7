import test from 'ava';
import {ScanSchedule} from '#source/watch/scan-schedule.js';

function verifiedSaves(count, fileCount) {
	return Array.from({length: count}, (_, index) => ({
		save: {name: `step_${index}`, fileSummary: {fileCount}, verdict: {status: 'ok'}, changedAt: 0},
		scannedAt: 1,
	}));
}

/** The saves that are looked into by a number of scans, two seconds apart. */
function scanned(saves, scans, hints = []) {
	const schedule = new ScanSchedule();
	const all = [];
	for (let now = 2000; now <= scans * 2000; now += 2000) {
		for (const watched of schedule.due(saves, new Set(hints), now)) {
			watched.scannedAt = now;
			all.push(watched);
		}
	}

	return all;
}

test('a quiet run of wide checkpoints costs under 150 files a second, and each still gets its turn', t => {
	const seen = scanned(verifiedSaves(40, 1000), 1000);
	t.true(seen.length * 1000 / 2000 < 150);
	t.is(new Set(seen).size, 40);
});

test('the newest of a narrow run is looked at in every scan', t => {
	const saves = verifiedSaves(500, 10);
	t.is(scanned(saves, 20).filter(watched => watched === saves.at(-1)).length, 20);
});

test('a wide save that has no verdict yet, or that an event names, is looked at in every scan', t => {
	const saves = verifiedSaves(40, 1000);
	saves[39].save.verdict = undefined;
	const seen = scanned(saves, 20, ['step_20']);
	t.deepEqual([20, 39].map(index => seen.filter(watched => watched === saves[index]).length), [20, 20]);
});
