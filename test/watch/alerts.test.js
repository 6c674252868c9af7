import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {until} from '../helpers/watcher.js';
import {AlertHook} from '#source/watch/alert-hooks.js';
import {AlertLog} from '#source/watch/alert-log.js';
import {HangDetector} from '#source/watch/hang-detector.js';

const minute = 60_000;

test('a condition that comes and goes is raised once, and again only after it has been clear for an hour', t => {
	const log = new AlertLog();
	const isRaisedAt = minutes => log.takeNew([{kind: 'disk', key: 'disk'}], minutes * minute).length === 1;
	t.true(isRaisedAt(0));
	log.takeNew([], minute);
	t.deepEqual([10, 60, 125].map(minutes => isRaisedAt(minutes)), [false, false, true]);
});

test('a hook that hangs is reported, and the next call goes ahead', async t => {
	const home = makeTree(t);
	// The first call waits for the second, so it can end only if they overlap.
	const waitForSecond = `until [ -e second ] || [ ! -d '${home}' ]; do sleep 0.05; done`;
	const hook = new AlertHook(`cd '${home}'; touch $CKPTOP_NAME; ${waitForSecond}`, {patience: 50});
	const troubles = [];
	for (const name of ['first', 'second']) {
		hook.call({variables: {NAME: name}, onTrouble: trouble => troubles.push(`${name} ${trouble}`)});
	}

	await until(() => fs.existsSync(path.join(home, 'second')));
	t.is(troubles[0], 'first is still running after 1 s');
});

const never = new Promise(() => {
	// It stays pending, as a call on a hung filesystem does.
});

/** A scan that lasts until `finish` is called. */
function startScan(probe) {
	const changes = [];
	const milliseconds = {beforeProbe: 5, forProbe: 20, longestScan: 10 * minute};
	const detector = new HangDetector(() => changes.push(detector.isHung), milliseconds);
	let finish;
	const scanned = detector.during(new Promise(resolve => {
		finish = resolve;
	}), probe);
	return {changes, scanned, finish};
}

test('a filesystem that stops answering is reported until the scan ends', async t => {
	const {changes, scanned, finish} = startScan(async () => never);
	await until(() => changes.length > 0);
	finish();
	await scanned;
	t.deepEqual(changes, [true, false]);
});

test('a long scan of a filesystem that answers is no hang', async t => {
	let probes = 0;
	const {changes, scanned, finish} = startScan(async () => probes++);
	await until(() => probes > 10);
	finish();
	await scanned;
	t.deepEqual(changes, []);
});
