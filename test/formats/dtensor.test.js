import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {editArchive, load} from '../helpers/archives.js';
import {ckptopJson} from '../helpers/cli.js';
import {digested, saveArchive, slotsOf} from '../helpers/engine.js';
import {planReshard, reshard, verify} from '../helpers/formats.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {
	asDict, asList, attribute, attributesWith, classOf, dict, lookUp,
} from '#source/formats/codecs/pickle/values.js';
import {literalTensor} from '#source/formats/codecs/torch/write.js';
import {openCheckpoint} from '#source/saves/open.js';

function specIn(file) {
	const state = asDict(load(file)).get('embed.weight').arguments[3];
	return attributesWith(state, '_spec').get('_spec');
}

// The hybrid mesh is verl's for fsdp_size=2. Its create_device_mesh keeps that size, and otherwise builds a 1-D mesh.
const moves = [
	['dtensor-hsdp', 6, [3, 2]],
	['dtensor-hsdp', 2, [2]],
	['dtensor-hsdp', 3, [3]],
	['dtensor-strided', 6, [3, 2]],
	['dtensor-ws1', 3, [3]],
	['dtensor-ws1-plain', 3, [3]],
];

for (const [name, worldSize, mesh] of moves) {
	test(`${name} moves to a mesh of ${mesh.join(' × ')} with its weights and moments`, async t => {
		const {source, out, weights, optimizer} = copyOfFixture(t, name);
		t.like(await reshard(source, out, {worldSize}), {mesh, components: {weights: 'exact', optimizer: 'exact'}});
		const result = openCheckpoint(out, {optimizer: true});
		t.deepEqual(await digested(result.weights), weights);
		t.like(await digested(result.optimizer.map(({tensor}) => tensor)), slotsOf(optimizer));
		t.like(JSON.parse(fs.readFileSync(path.join(out, 'fsdp_config.json'))), {world_size: worldSize});
	});
}

test('each new file names its own rank, coordinate and process groups', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-hsdp');
	const {notes} = await ckptopJson(['reshard', source, out, '--world-size', 6, '--replicas', 2]);
	t.regex(notes[0], /2 × 3\. Set fsdp_size=3/);
	const mesh = attribute(specIn(path.join(out, 'model_world_size_6_rank_5.pt')), 'mesh');
	t.is(attribute(mesh, '_rank'), 5);
	t.deepEqual(asList(attribute(mesh, '_coordinate_on_dim')), [1, 2]);
	t.deepEqual(attribute(mesh, '_dim_group_names'), ['3', '5']);
});

test('a hybrid mesh that becomes 1-D loses its replicate axis, and uses the default group', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-hsdp');
	await reshard(source, out, {worldSize: 2});
	const spec = specIn(path.join(out, 'model_world_size_2_rank_1.pt'));
	t.deepEqual(asList(attribute(spec, 'placements')).map(placement => classOf(placement)), ['Shard']);
	t.deepEqual(asList(attribute(attribute(spec, 'mesh'), '_mesh_dim_names')), ['fsdp']);
	t.deepEqual(attribute(attribute(spec, 'mesh'), '_dim_group_names'), ['0']);
});

test('a step is resharded with every role and its data, and the RNG is only copied', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-verl');
	const {components, lossless} = await reshard(source, out, {worldSize: 3});
	const copied = {rng: 'copied', dataloader: 'exact'};
	t.deepEqual(components, {weights: 'exact', optimizer: 'exact', scheduler: 'exact', ...copied});
	t.false(lossless);
	const names = [
		'data.pt',
		'actor/huggingface/config.json',
		'critic/extra_state_world_size_3_rank_2.pt',
		'critic/optim_world_size_3_rank_2.pt',
	];
	t.deepEqual(names.filter(name => fs.existsSync(path.join(out, name))), names);
});

test('every new rank of an SFT job gets a dataloader file, and a gap among the old ones is damage', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-hsdp');
	const dataFile = (directory, rank) => path.join(directory, `data_${rank}.pt`);
	await Promise.all([0, 1, 2, 3].map(async rank => saveArchive(dataFile(source, rank), dict({rank}))));
	t.like(await reshard(source, out, {worldSize: 6}), {components: {dataloader: 'copied'}});
	t.deepEqual([0, 1, 2, 3, 4, 5].map(rank => load(dataFile(out, rank)).get('rank')), [0, 1, 2, 3, 0, 1]);

	fs.rmSync(dataFile(source, 3));
	t.like(openCheckpoint(source).problems[0], {status: 'incomplete', file: dataFile(source, 3)});
});

test('a size that would cut the tensor-parallel axis is refused', t => {
	const {source} = copyOfFixture(t, 'dtensor-strided');
	t.throws(() => planReshard(source, {worldSize: 3}), {code: 'invalid-world-size', message: /multiple of 2/});
});

test('FSDP1\'s flat optimizer is verified, but resharded only by dropping it', async t => {
	const {source: step, out} = copyOfFixture(t, 'dtensor-verl');
	const source = path.join(step, 'actor');
	const flatten = root => {
		root.set('state', new Map([[0, dict({exp_avg: literalTensor(new Float32Array(50), [50])})]]));
		t.truthy(lookUp(root, 'param_groups'));
	};

	await Promise.all([0, 1].map(async rank =>
		editArchive(path.join(source, `optim_world_size_2_rank_${rank}.pt`), flatten)));
	t.like(await verify(source), {status: 'ok'});
	t.throws(() => planReshard(source, {worldSize: 3}), {message: /state\.0\.exp_avg.*FSDP1.*\{dropOptimizer/});

	const {components, notes} = await reshard(source, out, {worldSize: 3, dropOptimizer: true});
	t.is(components.optimizer, 'dropped');
	t.regex(notes.join(' '), /checkpoint\.load_contents=\[model,extra]/);
});

test('one rank\'s file in another\'s place is damage', async t => {
	const {source} = copyOfFixture(t, 'dtensor-strided');
	const modelFile = rank => path.join(source, `model_world_size_4_rank_${rank}.pt`);
	fs.copyFileSync(modelFile(0), modelFile(1));
	t.like(await verify(source, {quick: true}), {status: 'corrupt'});
});
