import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {modelDirectory} from '../helpers/models.js';
import {runParts, savePlan, writers} from '../helpers/parts.js';
import {f32} from '../helpers/safetensors.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {openUploadsIn, startBucket} from '../storage/helpers/bucket.js';

const bucket = await startBucket();

test.serial('parts go from bucket to bucket, and nothing shows before the finishing step', async t => {
	const source = await bucket.upload(fixture('sharded').source);
	const [remote, local] = [bucket.newUrl(), path.join(makeTree(t), 'local')];
	const {plan, missing} = await savePlan(writers.reshard(remote, source), 2);
	await runParts(plan, missing);
	t.deepEqual(await bucket.snapshot(remote), {});

	await ckptopJson(['finish', plan]);
	await ckptopJson(writers.reshard(local, source));
	t.deepEqual(await bucket.snapshot(remote), snapshot(local));
});

test.serial('a plan that is replaced leaves no upload open', async t => {
	const words = writers.export(bucket.newUrl());
	const {log} = await bucket.during([], async () => {
		const {plan} = await savePlan(words, 2);
		await runParts(plan, [0]);
		await savePlan(words, 3);
	});
	t.true(log.some(({line}) => line.includes('?uploads')));
	t.is(openUploadsIn(log), 0);
});

test.serial('each part of a merge measures its own tensors, from a bucket too', async t => {
	const modelOf = scale => modelDirectory(t, Object.fromEntries(['a', 'b'].map(name =>
		[name, f32([600, 500], Array.from({length: 300_000}, (_, at) => scale * Math.sin(at)))])), {});
	const [base, tune] = [modelOf(1), modelOf(1.5)];
	const flags = ['--method', 'ties', '--weights', 1, '--density', 0.3, '--max-shard-size', '1.5MB'];
	const [remote, local] = [bucket.newUrl(), path.join(makeTree(t), 'local')];
	const uploaded = [await bucket.upload(tune), '--base', await bucket.upload(base)];
	const {plan, missing} = await savePlan(['merge', ...uploaded, ...flags, '--output', remote], 2);
	await runParts(plan, missing);
	await ckptopJson(['finish', plan]);
	await ckptopJson(['merge', tune, '--base', base, ...flags, '--output', local]);
	const {'merge_provenance.json': _, ...expected} = snapshot(local);
	t.like(await bucket.snapshot(remote), expected);
});
