// These read each result back with ckptop's readers. In test/interop and test/native, torch and the trainers do.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, digested, write} from '../helpers/engine.js';
import {assertValues, configOf, convert, nativeFixture, saveOf, weightsOf} from '../helpers/native.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {named} from '#source/core/expression.js';
import {weightedSum} from '#source/engine/operations/weighted-sum.js';
import {transpose} from '#source/core/views.js';
import {verifyCheckpoint} from '#source/models/examine/verify.js';
import {writeModel} from '#source/models/writers/write-model.js';
import {openCheckpoint} from '#source/saves/open.js';

/** Writes the source's weights, or `tensors`, to a new destination called `name`. */
async function written(t, target, sourcePath, {name = 'result', tensors, config, maxShardSize} = {}) {
	const source = openCheckpoint(sourcePath);
	const destination = path.join(makeTree(t), name);
	const model = {tensors: tensors ?? source.weights, config, files: [], warnings: [], details: {}, shardGroups: []};
	const result = await writeModel({model, inputs: [source]}, {to: target, destination, maxShardSize, verify: true});
	const directory = result.shape === 'file' ? path.dirname(destination) : destination;
	await write(result, directory);
	return {...result, destination};
}

const objectKeys = source => [...openCheckpoint(source).objects.keys()].toSorted();

test('dcp keeps the weights and their place in the state dict, in small files too', async t => {
	const {source, weights} = fixture('dcp-fsdp2');
	const {destination} = await written(t, 'dcp', source, {maxShardSize: 1000});
	t.deepEqual(await weightsOf(destination), weights);
	t.deepEqual(openCheckpoint(destination).storedPaths(), openCheckpoint(source).storedPaths());
	t.like(await verifyCheckpoint(destination, {}, control), {status: 'ok', evidence: 'crc32'});
	t.true(fs.readdirSync(destination).length > 5);
});

test('dcp keeps the weights together where only some have the source\'s names', async t => {
	const {source} = fixture('dcp-fsdp2');
	const [first, second] = openCheckpoint(source).weights;
	const {destination} = await written(t, 'dcp', source, {tensors: [first, named(second, 'merged.weight')]});
	t.deepEqual([...openCheckpoint(destination).storedPaths().values()], [[first.name], ['merged.weight']]);
});

for (const [target, name] of [['dcp', 'result'], ['torch', 'result'], ['torch', 'result.pt']]) {
	test(`${target} writes any expression to ${name}, with its CRC`, async t => {
		const source = saveOf(t, {square: [[2, 2]], scalar: [[], [7]], empty: [[0, 3]]});
		const [square, ...others] = ['square', 'scalar', 'empty']
			.map(wanted => openCheckpoint(source).weights.find(tensor => tensor.name === wanted));
		const mean = weightedSum([square, transpose(square, 0, 1)], {dtype: 'F32'});
		const {destination} = await written(t, target, source, {name, tensors: [mean, ...others]});

		const expected = {square: [[2, 2], [0, 1.5, 1.5, 3]], scalar: [[], [7]], empty: [[0, 3], []]};
		await assertValues(t, openCheckpoint(destination).weights, expected);
		t.like(await verifyCheckpoint(destination, {}, control), {status: 'ok', evidence: 'crc32'});
		t.is(fs.statSync(destination).isFile(), name.endsWith('.pt'));
	});
}

const megatron = nativeFixture('megatron-qwen2');

test('dcp from Megatron is a release that keeps the entries and settings of the source', async t => {
	const {destination, details} = await written(t, 'dcp', megatron.save);
	t.is(fs.readFileSync(path.join(destination, 'latest_checkpointed_iteration.txt'), 'utf8'), 'release');
	t.deepEqual(details.load_flags, ['--load', destination, '--finetune']);
	t.deepEqual(objectKeys(destination), objectKeys(megatron.save).filter(key => !key.startsWith('rerun')));

	fs.rmSync(path.join(destination, 'release/run_config.yaml'));
	const model = await convert(destination, undefined, {deriveConfig: true});
	t.deepEqual(await digested(model.tensors), megatron.weights);
});

test('an import has every _extra_state entry that Megatron saved for the model', async t => {
	const {destination} = await written(t, 'megatron', megatron.model, {config: configOf(megatron.values)});
	const saved = objectKeys(megatron.save).filter(key => key.includes('_extra_state'));
	t.is(saved.length, 8);
	t.deepEqual(objectKeys(destination).filter(key => saved.includes(key)), saved);
});

test('a destination named as an iteration gets no tracker, and the result says what that needs', async t => {
	const {destination, details} = await written(t, 'dcp', megatron.save, {name: 'iter_0000030'});
	t.true(fs.existsSync(path.join(destination, '.metadata')));
	t.deepEqual(details.load_flags, ['--load', path.dirname(destination), '--finetune']);
	t.regex(details.load_note, /latest_checkpointed_iteration.txt must say 30\./);
});

test('dcp from torchtitan says how that release loads it', async t => {
	const older = await written(t, 'dcp', nativeFixture('torchtitan-qwen3-moe').save, {name: 'a b'});
	t.is(older.lines[1], `  --checkpoint.enable --checkpoint.initial_load_path '${older.destination}'`);
	const latest = await written(t, 'dcp', nativeFixture('torchtitan-llama').save);
	t.true(latest.lines[1].endsWith(`CheckpointManager.Config(initial_load_path="${latest.destination}")`));
});

test('an import needs a config, and no writer takes the name of a safetensors file', async t => {
	await t.throwsAsync(written(t, 'megatron', megatron.model), {code: 'config-needed'});
	await t.throwsAsync(written(t, 'dcp', megatron.model, {name: 'a.safetensors'}), {code: 'wrong-destination'});
});
