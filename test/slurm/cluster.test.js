/* eslint-disable ava/no-ignored-test-files -- It has a configuration of its own. */
// Against the real Slurm that ./with-cluster starts: npm run test:slurm
import {execFile} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {promisify} from 'node:util';
import test from 'ava';
import {openApp, row, terminalTest} from '../helpers/app.js';
import {
	ckptop, ckptopJson, forkCkptop, refuses,
} from '../helpers/cli.js';
import {
	flipByte, namesBeside, writers,
} from '../helpers/parts.js';
import {readFloats, runWith} from '../helpers/saves.js';
import {copyOfFixture, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {until} from '../helpers/watcher.js';

if (process.env.SLURM_CONF !== `${process.env.CKPTOP_TEST_CLUSTER}/slurm.conf`) {
	throw new Error('These tests submit and cancel jobs, so they run only on their own cluster: npm run test:slurm');
}

async function slurm(program, ...words) {
	const {stdout} = await promisify(execFile)(program, words);
	return stdout.split('\n').filter(Boolean);
}

const queue = async (...words) => slurm('squeue', '--noheader', '--array', ...words);
const isIdle = async () => queue().then(lines => lines.length === 0);

/** The ids of the array and of the finishing job, once both are in the queue. */
const submitted = async () => until(async () => {
	const ids = [...new Set(await queue('--format=%F'))].map(Number).toSorted((a, b) => a - b);
	return ids.length === 2 && ids.map(String);
});

const awkward = 'it\'s a "run" $HOME `id` 100%j';
const inParts = ['--slurm', '--parts', 3, '--jobs', 1];

function awkwardPlaces(t, name, directory = awkward) {
	const home = path.join(makeTree(t), directory);
	fs.cpSync(fixture(name).source, path.join(home, 'the input'), {recursive: true});
	const local = path.join(makeTree(t), 'local');
	return {source: path.join(home, 'the input'), out: path.join(home, 'the \'output\''), local};
}

for (const [command, writer] of Object.entries(writers)) {
	const input = command === 'export' ? 'dcp-fsdp2' : 'sharded';

	test.serial(`${command} on Slurm writes the bytes of a local run, with spaces and quotes in the paths`, async t => {
		const {source, out, local} = awkwardPlaces(t, input);
		const result = await ckptopJson([...writer(out, source), ...inParts]);
		const {bytes} = await ckptopJson(writer(local, source));
		t.deepEqual(snapshot(out), snapshot(local));
		t.like(result, {dst: out, bytes});
		t.is(result.parts.length, 3);
		t.deepEqual(namesBeside(out), ['the \'output\'', 'the input']);
	});

	test.serial(`with a task of ${command} cancelled, the same command runs only that part`, async t => {
		const {source, out, local} = awkwardPlaces(t, input);
		const words = [...writer(out, source), ...inParts];
		const running = ckptop([...words, '--sbatch-args', '--hold']);
		const [array, finish] = await submitted();
		await slurm('scancel', `${array}_1`);
		await slurm('scontrol', 'release', `${array}_0,${array}_2,${finish}`);
		const failed = await running;
		t.is(failed.code, 1);
		t.regex(failed.stderr, /Part 1 \(job \d+_1.*\n.*part-1\.log/);
		t.notRegex(failed.stderr, /Part [02]/);
		t.false(fs.existsSync(out));

		const again = await ckptop(words);
		t.is(again.code, 0, `It said: ${again.stderr}`);
		t.deepEqual(await queue('--states=all', '--format=%K', `--jobs=${/array (\d+)/.exec(again.stderr)[1]}`), ['1']);
		await ckptopJson(writer(local, source));
		t.deepEqual(snapshot(out), snapshot(local));
	});
}

test.serial('progress reaches the parent, and an interrupt cancels the running jobs', async t => {
	const {source, out, local} = awkwardPlaces(t, 'sharded');
	const words = [...writers.reshard(out, source), ...inParts];
	const {child, messages, ended} = forkCkptop(t, [...words, '--max-rate', 200]);
	await until(() => messages.some(({phase, done}) => phase === 'reshard' && done > 0));
	t.regex(messages[0].phase, /waiting for Slurm/);
	child.kill('SIGINT');
	t.is(await ended, 130);
	t.regex(messages.at(-1).message, /Cancelled by SIGINT.* is as it was/);
	await until(isIdle);
	t.false(fs.existsSync(out));

	await ckptopJson(words);
	await ckptopJson(writers.reshard(local, source));
	t.deepEqual(snapshot(out), snapshot(local));
});

test.serial('a part that meets damage is named with its cause and its log, even under a backslash', async t => {
	const {source, out} = awkwardPlaces(t, 'sharded', String.raw`back\slash`);
	flipByte(path.join(source, 'weights_rank0.safetensors'), -4);
	const {code, stderr} = await ckptop([...writers.average(out, source), ...inParts]);
	t.is(code, 1);
	t.regex(stderr, /Part \d \(job \d+_\d, FAILED\) failed: weights_rank0\.safetensors has a wrong/);
	t.regex(fs.readFileSync(/Its log is (.*)/.exec(stderr)[1], 'utf8'), /has a wrong/);
	t.false(fs.existsSync(out));
});

test.serial('--detach returns the ids of small jobs, which need nobody to follow them', async t => {
	const {source, out, local} = awkwardPlaces(t, 'sharded');
	const held = ['--detach', '--sbatch-args', '--hold --comment "two words"'];
	const words = [...writers.average(out, source), ...inParts, ...held];
	const {plan, job_ids: ids} = await ckptopJson(words);
	const rows = await queue('--format=%F|%m|%k|%E');
	const [, memory, comment, dependency] = rows.find(line => line.startsWith(`${ids[1]}|`)).split('|');
	t.is(rows.length, 4);
	t.regex(memory, /^[1-3]\d\dM$/);
	t.is(comment, 'two words');
	t.regex(dependency, new RegExp(`^afterany:${ids[0]}`));

	t.like(await ckptopJson(words), {job_ids: ids}, 'The same command submits nothing while they are there.');
	await refuses(t, [...words, '--dtype', 'float16'], new RegExp(`still working on .*scancel ${ids.join(' ')}`));
	await slurm('scontrol', 'release', ids.join(','));
	await until(isIdle);
	await ckptopJson(writers.average(local, source));
	t.deepEqual(snapshot(out), snapshot(local));
	t.like(await ckptopJson(['finish', plan]), {dst: out});
	t.false(fs.existsSync(plan));
});

test.serial('verify on Slurm gives the local verdicts and exit status', async t => {
	const {source} = copyOfFixture(t, 'dcp-fsdp2');
	flipByte(path.join(source, '__1_0.distcp'), 0);
	const words = ['verify', fixture('sharded').source, source, '--json'];
	const onSlurm = [...words, ...inParts, '--sbatch-args=--mem-per-cpu=300M'];
	const [remote, local] = await Promise.all([ckptop(onSlurm), ckptop(words)]);
	t.deepEqual(remote.stdout.trim().split('\n').map(line => JSON.parse(line).status), ['ok', 'corrupt']);
	t.like(remote, {code: 1, stdout: local.stdout});
});

terminalTest('the app runs a form on Slurm, and follows it to the end', async t => {
	const run = runWith(t, 100);
	const app = await openApp(t, run, [], {width: 160});
	await app.shows(row('micro_100', 'ok'));
	await app.press('e');
	await app.shows(/Slurm +\[no]/);
	await app.press('Up', 'Up', 'Right');
	await app.shows(/Slurm .*\[yes]/, '--slurm', '2 tensors');
	const before = await queue('--states=all', '--name=ckptop-finish');
	await app.press('Enter', 'J');
	await app.shows(/export +micro_100 .*waiting for Slurm/);
	await app.shows(/export +micro_100 .*✔ done/);
	const after = await queue('--states=all', '--name=ckptop-finish');
	t.is(after.length, before.length + 1);
	t.is(readFloats(`${run.root}-exports/micro_100/model.safetensors`).weight[0], 101);
});

test.serial('what sbatch refuses is passed on, and leaves nothing', async t => {
	const {source, out} = awkwardPlaces(t, 'sharded');
	const words = [...writers.reshard(out, source), '--slurm', '--sbatch-args', '--partition=absent'];
	await refuses(t, words, /invalid partition/i);
	t.deepEqual(namesBeside(out), ['the input']);
});

test.serial('sbatch\'s variables for another kind of job do not change ours', async t => {
	const {source, out} = awkwardPlaces(t, 'sharded');
	const env = {SBATCH_ARRAY_INX: '0-3', SBATCH_WAIT: '1'};
	const words = [...writers.reshard(out, source), ...inParts, '--detach', '--sbatch-args=--hold'];
	const {job_ids: [array, finish]} = await ckptopJson(words, {env});
	t.deepEqual(await queue('--format=%K', `--jobs=${finish}`), ['N/A']);
	await slurm('scancel', finish, array);
	await until(isIdle);
});

test.serial('a job that was submitted although sbatch timed out is found, and followed', async t => {
	const {source, out, local} = awkwardPlaces(t, 'sharded');
	const [sbatch] = await slurm('sh', '-c', 'command -v sbatch');
	const complaint = 'sbatch: error: Batch job submission failed: Socket timed out on send/recv operation';
	const programs = makeTree(t, {sbatch: `#!/bin/sh\n${sbatch} "$@" > /dev/null\necho '${complaint}' >&2\nexit 1\n`});
	fs.chmodSync(path.join(programs, 'sbatch'), 0o755);

	const words = [...writers.reshard(out, source), ...inParts, '--sbatch-args=--begin=now+3'];
	await ckptopJson(words, {env: {PATH: `${programs}:${process.env.PATH}`}});
	await ckptopJson(writers.reshard(local, source));
	t.deepEqual(snapshot(out), snapshot(local));
	await until(isIdle);
});

test.serial('a part that Slurm holds in SPECIAL_EXIT is reported, and leaves no job behind', async t => {
	const {source, out} = awkwardPlaces(t, 'sharded');
	const running = ckptop([...writers.reshard(out, source), '--slurm', '--parts', 1, '--max-rate', 200]);
	const [array] = await submitted();
	await until(async () => queue('--states=RUNNING').then(lines => lines.length > 0));
	await slurm('scontrol', 'requeuehold', 'State=SpecialExit', `${array}_0`);

	const {code, stderr} = await running;
	t.is(code, 1);
	t.regex(stderr, /Part 0 \(job \d+_0, SPECIAL_EXIT\) failed/);
	t.true(await isIdle());
});
