// What is a save, what is a run, and what a save lacks beside its siblings.
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {findSaveAround, holdsOnlyUnknownFiles} from '#source/saves/boundaries.js';
import {signsOfPartialCopy} from '#source/saves/half-copied.js';
import {takeInventory} from '#source/saves/inventory.js';

const treeOf = (t, names) => makeTree(t, Object.fromEntries(names.split(/\s+/).map(name => [name, ''])));
const inFolder = (folder, names) => names.split(/\s+/).map(name => `${folder}/${name}`).join(' ');

const saves = {
	'step-10': 'metadata.pkl model_0.pt model_1.pt optimizer_0.pt optimizer_1.pt',
	'step-20': 'model_2.pt model_3.pt',
	renamed: 'metadata.pkl model_0.pt model_1.pt',
	best: 'model.safetensors model_1.safetensors model_2.safetensors random_states_0.pkl',
	'checkpoint-4': 'trainer_state.json latest global_step4/mp_rank_00_model_states.pt evaluations/model_1.pt',
	global_step_3: 'data.pt actor/model_world_size_1_rank_0.pt actor/huggingface/config.json',
	step_5: 'policy/weights/iter_0000000/common.pt policy/weights/latest_checkpointed_iteration.txt',
	step_100: 'ckpt_step100_rank0.pt ckpt_step100_rank1.pt',
	global_step2: 'layer_00-model_states.pt layer_01-model_states.pt mp_rank_00_model_states.pt',
};

for (const [name, files] of Object.entries(saves)) {
	test(`${name} and each folder in it lead to the save, and the directory around it does not`, async t => {
		const run = treeOf(t, inFolder(name, files));
		const folders = files.split(' ').map(file => path.dirname(path.join(run, name, file)));
		const found = await Promise.all(folders.map(folder => findSaveAround(folder)));
		t.deepEqual(new Set(found), new Set([path.join(run, name)]));
		t.is(await findSaveAround(run), undefined);
	});
}

for (const files of [
	'ckpt_step100_rank0.pt ckpt_step100_rank1.pt',
	'model_0.pt model_1.pt optimizer_0.pt optimizer_1.pt config.json',
	'config.json model.safetensors trainer_state.json training_args.bin checkpoint-4/config.json',
	'latest zero_to_fp32.py best/mp_rank_00_model_states.pt',
	'last.ckpt',
]) {
	test(`a directory with ${files} is a run`, async t => {
		t.is(await findSaveAround(treeOf(t, files)), undefined);
	});
}

test('what pruning leaves is told from a save that has only begun', t => {
	const holds = files => holdsOnlyUnknownFiles(path.join(treeOf(t, inFolder('checkpoint-4', files)), 'checkpoint-4'));
	t.true(holds('scores.json samples/0.txt'));
	t.false(holds('scores.json config.json'));
	t.false(holds('.tmpAb12Cd'));
});

function signsBeside(t, own, sibling) {
	const run = treeOf(t, `${inFolder('global_step2', own)} ${inFolder('global_step1', sibling)}`);
	const [earlier, save] = [1, 2].map(step => takeInventory(path.join(run, `global_step${step}`)));
	return signsOfPartialCopy(save, [earlier]);
}

test('a missing pipeline layer or rank shows beside a sibling, and another world size does not', t => {
	const pipeline = layers => `mp_rank_00_model_states.pt ${layers.map(n => `layer_0${n}-model_states.pt`).join(' ')}`;
	t.regex(signsBeside(t, pipeline([0, 2]), pipeline([0, 1, 2]))[0], /lacks layer_01-model_states\.pt/);
	t.deepEqual(signsBeside(t, pipeline([0, 2]), pipeline([0, 2])), []);

	const ranks = (optimizers, loaders) => [
		'mp_rank_00_model_states.pt',
		...Array.from({length: optimizers}, (_, rank) => `zero_pp_rank_${rank}_mp_rank_00_optim_states.pt`),
		...Array.from({length: loaders}, (_, rank) => `dataloader_rank${rank}.pt`),
	].join(' ');
	t.regex(signsBeside(t, ranks(4, 3), ranks(4, 4))[0], /lacks a rank's dataloader_rank#\.pt/);
	for (const size of [1, 2, 8]) {
		t.deepEqual(signsBeside(t, ranks(size, size), ranks(4, 4)), []);
	}
});
