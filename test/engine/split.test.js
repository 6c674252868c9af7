import path from 'node:path';
import test from 'ava';
import fc from 'fast-check';
import {planReshard} from '../helpers/formats.js';
import {writeHollowModel} from '../helpers/parts.js';
import {allFixtures} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {textOutput, writingPlan} from '#source/engine/plan.js';
import {schedule} from '#source/engine/schedule.js';
import {shareOf, splitPlan} from '#source/engine/split.js';
import {openCheckpoint} from '#source/saves/open.js';
import {prepareAverage} from '#source/models/conversions/average.js';
import {prepareExport} from '#source/models/conversions/export.js';
import {verifyCheckpoint} from '#source/models/examine/verify.js';

function planOfSizes(sizes) {
	return writingPlan(sizes.map((size, index) => textOutput(`file-${index}`, 'x'.repeat(size))), true);
}

test('with ten times as many files as parts, the shares of bytes are within 10% of each other', t => {
	const sizesFor = count => fc.array(fc.integer({min: 1000, max: 5000}), {minLength: 10 * count, maxLength: 200});
	const plans = fc.integer({min: 2, max: 16}).chain(count => fc.tuple(fc.constant(count), sizesFor(count)));
	fc.assert(fc.property(plans, ([count, sizes]) => {
		const {parts} = splitPlan(planOfSizes(sizes), count);
		const shares = parts.map(({outputs}) => outputs.reduce((sum, index) => sum + sizes[index], 0));
		t.is(parts.length, count);
		t.deepEqual(parts.flatMap(part => part.outputs).toSorted((a, b) => a - b), [...sizes.keys()]);
		t.true(Math.max(...shares) <= 1.1 * Math.min(...shares), `${shares}`);
	}), {seed: 1, numRuns: 100});
});

const layer = {
	'self_attn.q_proj': [8192, 8192],
	'self_attn.k_proj': [1024, 8192],
	'self_attn.v_proj': [1024, 8192],
	'self_attn.o_proj': [8192, 8192],
	'mlp.gate_proj': [28_672, 8192],
	'mlp.up_proj': [28_672, 8192],
	'mlp.down_proj': [8192, 28_672],
	input_layernorm: [8192],
	post_attention_layernorm: [8192],
};

const layerAt = index => Object.entries(layer).map(([name, shape]) => [`model.layers.${index}.${name}.weight`, shape]);

const llama70b = Object.fromEntries([
	['model.embed_tokens.weight', [128_256, 8192]],
	...Array.from({length: 80}, (_, index) => layerAt(index)).flat(),
	['model.norm.weight', [8192]],
	['lm_head.weight', [128_256, 8192]],
]);

const gigabytes = bytes => (bytes / 1e9).toFixed(2);

test('the shares of a 70B export differ by one shard at most, and by under 10% with many shards', async t => {
	const checkpoint = openCheckpoint(writeHollowModel(path.join(makeTree(t), 'model.safetensors'), llama70b));
	const gaps = await Promise.all([5e9, 1e9].map(async maxShardSize => {
		const options = {destination: '/nowhere', maxShardSize, verify: true};
		const {plan} = await prepareExport(checkpoint, options, {jobs: 1});
		const shares = splitPlan(plan, 8).parts.map(({bytes}) => bytes);
		const [least, most] = [Math.min(...shares), Math.max(...shares)];
		const range = `${gigabytes(least)} to ${gigabytes(most)} GB`;
		t.log(`${maxShardSize / 1e9}GB shards: ${plan.outputs.length} files, shares of ${range}`);
		t.true(most - least <= maxShardSize);
		return most / least;
	}));
	t.true(gaps[1] < 1.1);
});

test('in parts, the default shard size gives shares within 10% of each other', async t => {
	const checkpoint = openCheckpoint(writeHollowModel(path.join(makeTree(t), 'model.safetensors'), llama70b));
	await Promise.all([2, 3, 8, 16, 32].map(async parts => {
		const options = {destination: '/nowhere', inParts: true, parts, verify: true};
		const {plan} = await prepareExport(checkpoint, options, {jobs: 1});
		const shares = splitPlan(plan, parts).parts.map(({bytes}) => bytes);
		const [least, most] = [Math.min(...shares), Math.max(...shares)];
		const range = `${gigabytes(least)} to ${gigabytes(most)} GB`;
		t.log(`${parts} parts: ${plan.outputs.length} files, shares of ${range}`);
		t.is(shares.length, parts);
		t.true(most / least < 1.1);
	}));
});

test('small files get no part of their own', t => {
	t.is(splitPlan(planOfSizes([500_000, 400_000, 700, 200, 1000]), 8).parts.length, 2);
	t.is(splitPlan(planOfSizes([0]), 8).parts.length, 1);
});

/** The checks and scans that running a plan would do, each as a line. */
function checksAndScansOf(plan) {
	const steps = [...schedule(plan, '/nowhere', new Set()).tasks].flatMap(task => [...task]);
	const checks = steps.filter(step => step.kind === 'check');
	const scans = steps.filter(step => step.kind === 'scan');
	return [
		...checks.map(({region}) => `check ${region.path} ${region.offset} ${region.length}`),
		...scans.map(({measurement, piece, box}) => `scan ${measurement} ${piece} ${box.start}`),
	];
}

const model = {
	destination: '/nowhere', raw: true, maxShardSize: 600, verify: true,
};

const planners = {
	export: async source => prepareExport(openCheckpoint(source), model, {jobs: 1}),
	async average(source) {
		const inputs = [openCheckpoint(source), openCheckpoint(source)];
		return prepareAverage(inputs, {...model, dtype: 'F32', sources: [], allow: ['duplicate-input']}, {jobs: 1});
	},
	reshard: source => planReshard(source, {
		worldSize: 5, toSharded: openCheckpoint(source).format === 'dcp', allow: ['frozen-parameters'],
	}),
	async verify(source) {
		const captured = {};
		await verifyCheckpoint(source, {run: async plan => Object.assign(captured, {plan})}, {jobs: 1});
		return captured;
	},
};

const fixtureNames = new Set(['sharded', 'dcp-fsdp2', 'dtensor-hsdp', 'deepspeed-zero3']);

for (const {name, source} of allFixtures().filter(each => fixtureNames.has(each.name))) {
	for (const [command, planner] of Object.entries(planners)) {
		test(`each check and scan of ${command} on ${name} belongs to exactly one part`, async t => {
			const {plan} = await planner(source);
			const whole = checksAndScansOf(plan).toSorted();
			t.true(whole.length > 0);
			for (const count of [1, 2, 3, 7]) {
				const split = splitPlan(plan, count);
				t.true(split.parts.length >= Math.min(count, 2));
				const ofParts = split.parts.flatMap((_, part) => checksAndScansOf(shareOf(plan, split, part)));
				t.deepEqual(ofParts.toSorted(), whole);
			}
		});
	}
}
