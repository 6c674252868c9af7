// Saved plans, run by hand as any scheduler would. The reference is a local run, which other tests compare with the
// real frameworks.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {
	ckptop, ckptopJson, forkCkptop, refuses,
} from '../helpers/cli.js';
import {
	flipByte, namesBeside, runParts, savePlan, writeHollowModel, writers,
} from '../helpers/parts.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {copyOfFixture, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {until} from '../helpers/watcher.js';

const newOut = t => path.join(makeTree(t), 'result');

async function localRun(t, writer) {
	const out = newOut(t);
	const result = await ckptopJson(writer(out));
	return {result, files: snapshot(out)};
}

const alsoWriters = {
	...writers,
	'reshard of DeepSpeed': out => ['reshard', fixture('deepspeed-zero3').source, out, '--allow=frozen-parameters'],
	'reshard of DTensor files': out => ['reshard', fixture('dtensor-verl').source, out, '--world-size', 3, '--as-run'],
};

for (const [name, writer] of Object.entries(alsoWriters)) {
	test.serial(`${name} in parts writes the bytes of a local run, and leaves nothing else`, async t => {
		const out = newOut(t);
		const {plan, missing} = await savePlan(writer(out));
		t.deepEqual(missing, [0, 1, 2]);
		await runParts(plan, missing);
		t.false(fs.existsSync(out));

		const result = await ckptopJson(['finish', plan]);
		const local = await localRun(t, writer);
		t.deepEqual(snapshot(out), local.files);
		t.like(result, {
			dst: out, tensors: local.result.tensors, bytes: local.result.bytes, components: local.result.components,
		});
		t.deepEqual(namesBeside(out), ['result']);
	});
}

test.serial('a destination that is one file makes one part, and an allowed overflow is still reported', async t => {
	const home = makeTree(t, {'in.safetensors': safetensors({big: f32([2], [1, 1e30])})});
	const out = path.join(home, 'out.safetensors');
	const cast = ['export', path.join(home, 'in.safetensors'), out, '--raw', '--dtype', 'float16'];
	const saved = await ckptop([...cast, '--allow', 'non-finite', '--save-plan', '--parts', 4]);
	t.regex(saved.stderr, /only 1 part, not 4/);
	const {plan} = JSON.parse(saved.stdout);
	await runParts(plan, [0]);
	const {warnings} = await ckptopJson(['finish', plan]);
	t.regex(warnings.join(','), /1 value in big, which became Inf/);
	t.deepEqual([...fs.readFileSync(out).subarray(-4)], [0x00, 0x3C, 0x00, 0x7C]);
});

test.serial('a part that is killed, run twice at once, and run after the end does no harm', async t => {
	const out = newOut(t);
	const {plan} = await savePlan(writers.reshard(out));
	const attempts = () => fs.readdirSync(path.join(plan, 'work')).filter(name => name.startsWith('0-'));
	const [killed, overtaken] = [1, 2].map(() => forkCkptop(t, ['run-part', plan, 0, '--max-rate', 1, '--jobs', 1]));
	// Once it has written a header, a part waits for its first read, and cannot end by itself.
	const hasWritten = name => fs.readdirSync(path.join(plan, 'work', name), {recursive: true})
		.map(file => fs.statSync(path.join(plan, 'work', name, file))).some(stats => stats.isFile() && stats.size > 0);
	await until(() => [killed, overtaken].every(({messages}) => messages.length > 0));
	await until(() => attempts().every(name => hasWritten(name)));
	killed.child.kill('SIGKILL');
	await killed.ended;
	t.is(attempts().length, 2);
	await refuses(t, ['finish', plan], /Parts 0, 1, 2 are not done/);

	await runParts(plan, [0, 0, 0, 1, 2]);
	t.deepEqual(attempts(), []);
	overtaken.child.kill('SIGTERM');
	t.is(await overtaken.ended, 0);
	t.like(await runParts(plan, [1]), [{already_done: true}]);

	const result = await ckptopJson(['finish', plan, '--keep']);
	t.like(await runParts(plan, [2]), [{already_done: true}]);
	t.deepEqual(await ckptopJson(['finish', plan]), result);
	await refuses(t, ['run-part', plan, 0], /has been finished/);
	const local = await localRun(t, writers.reshard);
	t.deepEqual(snapshot(out), local.files);
	t.deepEqual(namesBeside(out), ['result']);
});

test.serial('the same command again keeps the finished parts, even after another writer cleans up', async t => {
	const out = newOut(t);
	const {plan} = await savePlan(writers.export(out));
	await runParts(plan, [0, 2]);
	fs.utimesSync(plan, 0, 0);
	await ckptopJson(writers.export(`${out}-other`));
	t.like(await savePlan(writers.export(out)), {plan, missing: [1]});
	await refuses(t, ['finish', plan], /Part 1 is not done\. .*result is as it was/);

	fs.rmSync(path.join(plan, 'output'), {recursive: true});
	const {missing} = await savePlan(writers.export(out));
	t.deepEqual(missing, [0, 1, 2], 'A receipt without its files does not count.');
});

test.serial('a changed input fails a part, and the same command then starts afresh', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	const {plan} = await savePlan(writers.reshard(out, source));
	await runParts(plan, [0]);
	fs.utimesSync(path.join(source, 'weights_rank1.safetensors'), 1, 1);
	await refuses(t, ['run-part', plan, 1], /weights_rank1\.safetensors changed/);

	const again = await ckptop([...writers.reshard(out, source), '--save-plan', '--parts', 3]);
	t.regex(again.stderr, /has changed since the unfinished run/);
	t.deepEqual(JSON.parse(again.stdout).missing, [0, 1, 2]);
	t.false(fs.existsSync(plan));
});

test.serial('damage that every part reads fails the one that checks it, and the old destination stays', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	await ckptopJson(writers.average(out));
	const before = snapshot(out);
	flipByte(path.join(source, 'weights_rank0.safetensors'), -4);
	const {plan, missing} = await savePlan(['export', source, out, '--max-shard-size', 500, '--overwrite']);
	const ends = await Promise.all(missing.map(part => ckptop(['run-part', plan, part])));
	t.deepEqual(ends.map(({code}) => code).toSorted(), [0, 0, 1]);
	t.regex(ends.find(({code}) => code === 1).stderr, /weights_rank0\.safetensors has a wrong/);
	await refuses(t, ['finish', plan], /is not done/);
	t.deepEqual(snapshot(out), before);
});

test.serial('a destination that appears meanwhile is not replaced, and --overwrite then reruns no part', async t => {
	const out = newOut(t);
	const {plan, missing} = await savePlan(writers.export(out));
	await runParts(plan, missing);
	await ckptopJson(writers.average(out));
	const before = snapshot(out);
	await refuses(t, ['finish', plan], /already exists/);
	t.deepEqual(snapshot(out), before);

	const again = await savePlan([...writers.export(out), '--overwrite']);
	t.deepEqual(again.missing, []);
	await ckptopJson(['finish', plan]);
	const local = await localRun(t, writers.export);
	t.deepEqual(snapshot(out), local.files);
});

for (const [state, code] of [['sound', 0], ['damaged', 1]]) {
	test.serial(`verify in parts gives the local verdict on a ${state} checkpoint`, async t => {
		const {source, home} = copyOfFixture(t, 'sharded');
		if (code === 1) {
			flipByte(path.join(source, 'weights_rank2.safetensors'), -4);
		}

		const {plan, missing} = await savePlan(['verify', source, '--statistics', '--plan-home', home]);
		t.is(path.dirname(plan), home);
		await runParts(plan, missing);
		const local = await ckptopJson(['verify', source, '--statistics'], {code});
		t.deepEqual(await ckptopJson(['finish', plan], {code}), local);
	});
}

test.serial('verify in parts counts every one of thousands of pieces', async t => {
	const valueOf = index => index % 1000 === 24 ? Number.NaN : index;
	const tensors = Array.from({length: 2500}, (_, index) => [`w${index}`, f32([1], [valueOf(index)])]);
	const home = makeTree(t, {'in.safetensors': safetensors(Object.fromEntries(tensors))});
	const source = path.join(home, 'in.safetensors');
	const {plan, missing} = await savePlan(['verify', source, '--statistics'], 1);
	await runParts(plan, missing);
	const {problems, statistics} = await ckptopJson(['finish', plan], {code: 1});
	t.deepEqual(problems.map(({tensor}) => tensor).toSorted(), ['w1024', 'w2024', 'w24']);
	t.true(tensors.every(([name], index) => index % 1000 === 24 || statistics[name].max_abs === index));
});

test.serial('verify gives no verdict on a checkpoint that changed after its parts read it', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	const {plan, missing} = await savePlan(['verify', source], 1);
	await runParts(plan, missing);
	flipByte(path.join(source, 'weights_rank2.safetensors'), -4);
	await refuses(t, ['finish', plan], /has changed since its parts were planned/);
	const planHome = path.join(source, 'plans');
	await refuses(t, ['verify', source, '--save-plan', '--plan-home', planHome], /inside the checkpoint/);
});

test.serial('a dry run shows shares within 10% of each other, and saves nothing', async t => {
	const out = newOut(t);
	const shapes = Array.from({length: 120}, (_, index) => [`layers.${index}.weight`, [600 + ((index * 211) % 1400)]]);
	const source = writeHollowModel(path.join(makeTree(t), 'in.safetensors'), Object.fromEntries(shapes));
	const {files, parts} = await savePlan(['export', source, out, '--max-shard-size', '5kB', '--dry-run'], 6);
	const shares = parts.map(({bytes}) => bytes);
	t.true(files.length > 60);
	t.is(shares.length, 6);
	t.true(Math.max(...shares) <= 1.1 * Math.min(...shares));
	t.deepEqual(namesBeside(out), []);
});

test.serial('shards are 5GB by default only when the work is split', async t => {
	const home = makeTree(t);
	const source = writeHollowModel(path.join(home, 'in.safetensors'), {first: [1.3e9], second: [1.3e9]});
	const shards = async flags => {
		const env = {SLURM_JOB_ID: '7', SLURM_ARRAY_TASK_ID: '1', SLURM_NTASKS: '4'};
		const {files} = await ckptopJson(['export', source, path.join(home, 'out'), '--dry-run', ...flags], {env});
		return files.filter(({name}) => name.endsWith('.safetensors')).length;
	};

	const flagSets = [[], ['--save-plan'], ['--save-plan', '--max-shard-size', '50GB']];
	t.deepEqual(await Promise.all(flagSets.map(async flags => shards(flags))), [1, 2, 1]);
});

test.serial('a plan of another version, a damaged one, and what is no plan are refused', async t => {
	const {plan} = await savePlan(writers.export(newOut(t)));
	const file = path.join(plan, 'plan');
	await refuses(t, ['run-part', plan, 3], /numbered 0 to 2/);
	await refuses(t, ['finish', path.dirname(plan)], /not a saved plan/);
	flipByte(file, -20);
	await refuses(t, ['run-part', plan, 0], /is damaged/);
	fs.writeFileSync(file, fs.readFileSync(file, 'latin1').replace(/"ckptop":"[^"]+"/, '"ckptop":"0.0.1"'), 'latin1');
	await refuses(t, ['run-part', plan, 0], /saved by ckptop 0\.0\.1/);
});

test.serial('without sbatch, --slurm says so and writes nothing', async t => {
	const out = newOut(t);
	const env = {PATH: makeTree(t)};
	const lines = [...Object.values(writers).map(writer => writer(out)), ['verify', fixture('sharded').source]];
	await Promise.all(lines.map(async words => refuses(t, [...words, '--slurm'], /no sbatch on PATH/, {env})));
	t.deepEqual(namesBeside(out), []);
});

test.serial('flags that make no sense together are usage errors', async t => {
	const words = writers.export(newOut(t));
	const options = {code: 2, env: {PATH: makeTree(t)}};
	await Promise.all([
		[[...words, '--parts', 2], /--parts belongs to/],
		[[...words, '--save-plan', '--detach'], /--detach belongs to/],
		[[...words, '--save-plan', '--slurm'], /cannot be used with/],
		[[...words, '--slurm', '--sbatch-args', '--time=5 --array=1-9'], /cannot hold --array/],
		[[...words, '--slurm', '--sbatch-args', '--comment "open'], /quoting is unfinished/],
		[['verify', fixture('sharded').source, '--quick', '--slurm'], /cannot be used with/],
	].map(async ([line, pattern]) => refuses(t, line, pattern, options)));
});
