// One save of each trainer, as a list of its files by role. The names come from each trainer's source.
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {takeInventory} from '#source/saves/inventory.js';
import {parseSaveName} from '#source/saves/names.js';
import {isHusk, lacksLastFile, resumabilityOf} from '#source/saves/resume.js';
import {trainers} from '#source/saves/table.js';

const dcp = folder => [`${folder}.metadata`, `${folder}__0_0.distcp`];

const saves = {
	sharded: ['micro_4', {
		weights: ['manifest.json', 'weights_rank0.safetensors'],
		optimizer: ['optimizer_rank0.pt'],
		config: ['config.json'],
	}],
	transformers: ['checkpoint-4', {
		weights: ['model.safetensors', 'pytorch_model_fsdp.bin'],
		optimizer: ['optimizer.bin'],
		scheduler: ['scheduler.pt'],
		rng: ['rng_state_0.pth'],
		'trainer-state': ['scaler.pt', 'trainer_state.json', 'training_args.bin'],
		tokenizer: ['additional_chat_templates/tools.jinja', 'tokenizer.json'],
	}],
	accelerate: ['checkpoint_0', {
		weights: ['unet/diffusion_pytorch_model.safetensors', 'unet_ema/diffusion_pytorch_model.safetensors'],
		optimizer: ['optimizer.bin'],
		rng: ['random_states_0.pkl'],
		dataloader: ['sampler.bin'],
		config: ['unet/config.json'],
	}],
	verl: ['global_step_4', {
		weights: ['actor/fsdp_config.json', 'actor/model_world_size_1_rank_0.pt'],
		optimizer: ['actor/optim_world_size_1_rank_0.pt'],
		scheduler: ['actor/extra_state_world_size_1_rank_0.pt'],
		dataloader: ['data.pt', 'transfer_queue/metadata.json'],
		config: ['actor/huggingface/config.json'],
	}],
	lightning: ['epoch=0-step=4.ckpt', {weights: dcp(''), 'trainer-state': ['meta.pt']}],
	deepspeed: ['global_step4', {
		weights: ['mp_rank_00_model_states.pt'],
		optimizer: ['bf16_zero_pp_rank_0_mp_rank_00_optim_states.pt', 'offloaded_tensors/rank0/1.tensor.swp'],
	}],
	megatron: ['iter_0000004', {
		weights: dcp(''),
		'trainer-state': ['common.pt', 'metadata.json', 'run_config.yaml', 'train_state.pt'],
		tokenizer: ['tokenizer/vocab.bin'],
	}],
	torchtitan: ['step-4', {weights: dcp('')}],
	'olmo-core': ['step4', {weights: dcp('model_and_optim/'), 'trainer-state': ['.metadata.json', 'train/rank0.pt']}],
	'nemo-rl': ['step_4', {
		weights: dcp('policy/weights/'),
		optimizer: dcp('policy/optimizer/'),
		dataloader: ['train_dataloader.pt'],
		'trainer-state': ['training_info.json'],
	}],
	plain: ['step_4', {weights: ['net.pt'], optimizer: ['optimizer.pt'], scheduler: ['lr_scheduler.pt']}],
};

function inventoryOf(t, saveName, fileNames) {
	const root = makeTree(t, Object.fromEntries(fileNames.map(name => [`${saveName}/${name}`, ''])));
	return takeInventory(path.join(root, saveName));
}

for (const trainer of trainers) {
	test(`a save of ${trainer.label} is recognised, and each of its files has its role`, t => {
		const [saveName, namesByRole] = saves[trainer.name];
		const fileNames = Object.values(namesByRole).flat();
		const inventory = inventoryOf(t, saveName, [...fileNames, 'notes.md']);
		const roles = Object.entries(namesByRole).flatMap(([role, names]) => names.map(name => [name, role]));

		t.true(parseSaveName(saveName).isExact);
		t.is(inventory.trainer, trainer);
		t.deepEqual(
			Object.fromEntries(inventory.files.map(({name, role}) => [name, role])),
			{...Object.fromEntries(roles), 'notes.md': 'stranger'},
		);
		t.false(lacksLastFile(saveName, fileNames));
		t.true(resumabilityOf(inventory, {hasOptimizer: true}).resumable);
	});
}

test('a save is weights only if it lacks what its trainer opens on resuming', t => {
	const lacks = (saveName, ...names) => resumabilityOf(inventoryOf(t, saveName, names), {hasOptimizer: false}).lacks;
	const model = ['model.safetensors', 'trainer_state.json'];
	t.deepEqual(lacks('checkpoint-4', ...model), ['optimizer state']);
	t.deepEqual(lacks('checkpoint-4', ...model, 'optimizer.pt'), ['scheduler.pt']);
	t.deepEqual(lacks('checkpoint-4', ...model, 'global_step4/mp_rank_00_optim_states.pt'), ['latest']);
	t.deepEqual(lacks('checkpoint-4', ...model, 'scheduler.pt', ...dcp('optimizer_0/')), ['pytorch_model_fsdp_0']);
	t.deepEqual(lacks('checkpoint-4', ...model, 'optimizer.bin', 'random_states_0.pkl'), []);

	const actor = ['model', 'optim', 'extra_state'].map(kind => `actor/${kind}_world_size_1_rank_0.pt`);
	t.deepEqual(
		lacks('global_step_4', ...actor, 'critic/model_world_size_1_rank_0.pt'),
		['critic/optim_world_size_*.pt', 'critic/extra_state_world_size_*.pt'],
	);
});

test('a save without the file that its trainer writes last may still be under way', t => {
	t.true(lacksLastFile('global_step_4', ['actor/model_world_size_1_rank_0.pt']));
	t.true(lacksLastFile('iter_0000004', dcp('')));
	t.true(lacksLastFile('checkpoint_0', ['model.safetensors']));
	t.false(lacksLastFile('epoch=0-step=4.ckpt', ['']));
});

test('what verl\'s rotation leaves is a husk, but a save that has only begun is not', t => {
	t.true(isHusk('global_step_4', ['data.pt', 'transfer_queue/metadata.json']));
	t.true(isHusk('global_step_4', ['critic/model_world_size_1_rank_0.pt', 'data.pt']));
	t.false(isHusk('global_step_4', []));
	t.false(isHusk('global_step_4', ['actor/model_world_size_1_rank_0.pt', 'data.pt']));
});
