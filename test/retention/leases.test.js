import {spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import {namesIn, prune, trainerRun} from './scene.js';
import {findLease, readLeases, whileReading} from '#source/runs/leases.js';

const leasesDirectory = () => path.join(process.env.XDG_STATE_HOME, 'ckptop/readers');
const deadPid = spawnSync(process.execPath, ['--version']).pid;

/** Leaves behind a lease on `target`, as `change` rewrites it, that was last renewed some minutes ago. */
async function leaveLease(t, target, {minutes = 0, ...change}) {
	const lease = await whileReading([target], async () =>
		JSON.parse(fs.readFileSync(path.join(leasesDirectory(), namesIn(leasesDirectory())[0]))));
	const file = path.join(leasesDirectory(), 'left.json');
	const time = new Date(Date.now() - (minutes * 60_000));
	fs.writeFileSync(file, JSON.stringify({...lease, ...change}));
	fs.utimesSync(file, time, time);
	t.teardown(() => fs.rmSync(file, {force: true}));
}

test('a command spares what another in the same process is reading, until that has finished', async t => {
	const root = trainerRun(t, 1, 2);
	await whileReading([path.join(root, 'checkpoint-1')], async () => prune(root, {keepLast: 1}));
	t.deepEqual(namesIn(root), ['checkpoint-1', 'checkpoint-2']);
	await prune(root, {keepLast: 1});
	t.deepEqual(namesIn(root), ['checkpoint-2']);
});

const holders = {
	'a dead process': [false, {pid: deadPid}],
	'a suspended process': [true, {minutes: 60}],
	'a process whose id means nothing here': [true, {pid: deadPid, host: 'another container'}],
	'a process elsewhere that has fallen silent': [false, {host: 'another container', minutes: 6}],
};

for (const [holder, [holds, change]] of Object.entries(holders)) {
	test(`the lease of ${holder} ${holds ? 'holds' : 'has ended'}`, async t => {
		await leaveLease(t, path.join(trainerRun(t), 'checkpoint-1'), change);
		const leases = await readLeases();
		t.is(leases.length, Number(holds));
	});
}

test('a lease is found by its inode where the reader has the run mounted at another path', async t => {
	const root = trainerRun(t, 1, 2);
	const file = 'checkpoint-1/model.safetensors';
	await leaveLease(t, path.join(root, file), {paths: [path.join('/mnt', file)]});
	t.truthy(await findLease([path.join(root, 'checkpoint-1')]));
	t.is(await findLease([path.join(root, 'checkpoint-2')]), undefined);
});
