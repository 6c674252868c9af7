import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {editArchive, load} from '../helpers/archives.js';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {digested, slotsOf} from '../helpers/engine.js';
import {copyOfFixture} from '../helpers/scratch.js';
import {
	asDict, asList, attribute, attributesWith, lookUp,
} from '#source/codecs/pickle/values.js';
import {literalTensor} from '#source/codecs/torch/write.js';
import {openCheckpoint} from '#source/trainers/open.js';

const meshIn = file => attribute(attributesWith(asDict(load(file)).get('embed.weight').arguments[3], '_spec').get('_spec'), 'mesh');

const moves = [
	['dtensor-hsdp', 6, [3, 2]],
	['dtensor-hsdp', 3, [3]],
	['dtensor-strided', 6, [3, 2]],
	['dtensor-ws1', 3, [3]],
	['dtensor-ws1-plain', 3, [3]],
];

for (const [name, worldSize, mesh] of moves) {
	test(`${name} moves to a mesh of ${mesh.join(' × ')} with its weights and moments`, async t => {
		const {source, out, weights, optimizer} = copyOfFixture(t, name);
		t.like(await ckptopJson(['reshard', source, out, '--world-size', worldSize]), {mesh, components: {weights: 'exact', optimizer: 'exact'}});
		const result = openCheckpoint(out, {optimizer: true});
		t.deepEqual(await digested(result.weights), weights);
		t.like(await digested(result.optimizer.map(({tensor}) => tensor)), slotsOf(optimizer));
		t.like(JSON.parse(fs.readFileSync(path.join(out, 'fsdp_config.json'))), {world_size: worldSize});
	});
}

test('each new file names its own rank, place and process groups', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-hsdp');
	await ckptopJson(['reshard', source, out, '--world-size', 6, '--replicas', 3]);
	const mesh = meshIn(path.join(out, 'model_world_size_6_rank_5.pt'));
	t.deepEqual([attribute(mesh, '_rank'), asList(attribute(mesh, '_coordinate_on_dim')), attribute(mesh, '_dim_group_names')], [5, [2, 1], ['2', '5']]);
});

test('a step is resharded with every role and its data, and the RNG is only copied', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-verl');
	const {components, lossless} = await ckptopJson(['reshard', source, out, '--world-size', 3]);
	t.deepEqual(components, {
		weights: 'exact', optimizer: 'exact', scheduler: 'exact', rng: 'copied', dataloader: 'copied',
	});
	t.false(lossless);
	const names = ['data.pt', 'actor/huggingface/config.json', 'critic/extra_state_world_size_3_rank_2.pt', 'critic/optim_world_size_3_rank_2.pt'];
	t.deepEqual(names.filter(name => fs.existsSync(path.join(out, name))), names);
});

test('a size that would cut the tensor-parallel axis is refused', async t => {
	const {source, out} = copyOfFixture(t, 'dtensor-strided');
	await refuses(t, ['reshard', source, out, '--world-size', 3], /multiple of 2/);
});

test('FSDP1\'s flat optimizer is verified, but resharded only by dropping it', async t => {
	const {source: step, out} = copyOfFixture(t, 'dtensor-verl');
	const source = path.join(step, 'actor');
	await Promise.all([0, 1].map(async rank => editArchive(path.join(source, `optim_world_size_2_rank_${rank}.pt`), root => {
		root.set('state', new Map([[0, new Map([['exp_avg', literalTensor(new Float32Array(50), [50])]])]]));
		t.truthy(lookUp(root, 'param_groups'));
	})));
	t.like(await ckptopJson(['verify', source]), {status: 'ok'});
	await refuses(t, ['reshard', source, out, '--world-size', 3], /state\.0\.exp_avg.*FSDP1.*--drop-optimizer/);
	t.like(await ckptopJson(['reshard', source, out, '--world-size', 3, '--drop-optimizer']), {components: {optimizer: 'dropped'}});
});

test('one rank\'s file in another\'s place is found out', async t => {
	const {source} = copyOfFixture(t, 'dtensor-strided');
	fs.copyFileSync(path.join(source, 'model_world_size_4_rank_0.pt'), path.join(source, 'model_world_size_4_rank_1.pt'));
	t.like(await ckptopJson(['verify', source, '--quick'], {code: 1}), {status: 'corrupt'});
});
