import {once} from 'node:events';
import {spawn} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {ckptopJson, cliPath} from '../helpers/cli.js';
import {runWith} from '../helpers/saves.js';
import {snapshot} from '../helpers/scratch.js';
import {stateHome} from '../helpers/state.js';
import {until} from '../helpers/watcher.js';
import {openUploadsIn, startBucket} from '../storage/helpers/bucket.js';

const bucket = await startBucket();
const partBytes = 5 * (2 ** 20);
const records = path.join(stateHome, 'ckptop/unfinished');
const namesInRecords = () => fs.existsSync(records) ? fs.readdirSync(records, {recursive: true}) : [];

/** An export of three parts, which is signalled once the bucket has the first two. The third is never answered. */
async function interrupted(t, signal) {
	const {home, root} = runWith(t, [100, {rows: 1_500_000}]);
	const source = path.join(root, 'micro_100');
	const destination = bucket.newUrl();
	const words = ['export', source, destination];
	t.teardown(() => fs.rmSync(records, {recursive: true, force: true}));
	const {result: [code], log} = await bucket.during([{pattern: /partNumber=3/, action: 'silence'}], async () => {
		const env = {...process.env, CKPTOP_MEMORY_FLOOR: '0'};
		const child = spawn(process.execPath, [cliPath, ...words], {env, stdio: 'ignore'});
		t.teardown(() => child.kill('SIGKILL'));
		const recorded = ending => namesInRecords().filter(name => name.endsWith(ending))
			.map(name => fs.readFileSync(path.join(records, name), 'utf8'))[0];
		await until(() => recorded('work.json') && Number(recorded('progress')) === 2 * partBytes);
		child.kill(signal);
		return once(child, 'exit');
	});
	return {home, root, source, destination, words, code, log};
}

for (const signal of ['SIGTERM', 'SIGKILL']) {
	test.serial(`after ${signal}, only the parts that the bucket lacks are uploaded`, async t => {
		const {home, root, source, destination, words, log} = await interrupted(t, signal);
		t.like(await ckptopJson(['status', root]), {kept_work: [{dst: destination, kept_bytes: 2 * partBytes}]});
		const next = await bucket.during([], async () => ckptopJson(words));
		t.is(next.result.kept_bytes, 2 * partBytes);
		t.deepEqual(next.log.flatMap(({line}) => /partNumber=(\d)/.exec(line)?.[1] ?? []), ['3']);
		t.is(openUploadsIn([...log, ...next.log]), 0);
		await ckptopJson(['export', source, path.join(home, 'direct')]);
		t.deepEqual(await bucket.snapshot(destination), snapshot(path.join(home, 'direct')));
		t.deepEqual(namesInRecords(), []);
	});
}

test.serial('kept uploads are aborted once their input has gone', async t => {
	const {root, source, destination, code, log} = await interrupted(t, 'SIGTERM');
	t.deepEqual([code, openUploadsIn(log)], [143, 1]);
	fs.rmSync(source, {recursive: true});
	const next = await bucket.during([], async () => ckptopJson(['status', root]));
	t.deepEqual(next.result.kept_work, []);
	t.deepEqual([await bucket.snapshot(destination), openUploadsIn([...log, ...next.log])], [{}, 0]);
});
