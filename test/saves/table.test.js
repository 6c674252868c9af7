// One save of each trainer, as a list of its files by role. The names come from each trainer's source.
import {Buffer} from 'node:buffer';
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {takeInventory} from '#source/saves/inventory.js';
import {parseSaveName} from '#source/saves/names.js';
import {isHusk, lacksLastFile, resumabilityOf} from '#source/saves/resume.js';
import {trainers} from '#source/saves/table.js';

const dcp = folder => [`${folder}.metadata`, `${folder}__0_0.distcp`];

const ofTheTrainer = {weights: ['model.safetensors'], optimizer: ['optimizer.pt'], scheduler: ['scheduler.pt']};
const trainerFiles = ['trainer_state.json', 'training_args.bin'];
const argumentsOf = name => ({'training_args.bin': Buffer.from(`PK\u0080\u0002c${name}\nq`, 'latin1')});

// Each entry has the save's name, its files by role, and the contents of those that a trainer is recognised by.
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
	trl: ['checkpoint-4', {
		...ofTheTrainer,
		weights: ['adapter_model.safetensors', 'ref/adapter_model.safetensors'],
		config: ['adapter_config.json', 'ref/adapter_config.json'],
		'trainer-state': [...trainerFiles, 'entropy_ctrl_state.json'],
	}],
	axolotl: ['checkpoint-4', {...ofTheTrainer, 'trainer-state': [...trainerFiles, 'tokens_state.json']}],
	unsloth: [
		'checkpoint-4',
		{...ofTheTrainer, 'trainer-state': trainerFiles},
		argumentsOf('UnslothSFTTrainer\nUnslothSFTConfig'),
	],
	'ms-swift': [
		'checkpoint-4',
		{...ofTheTrainer, 'trainer-state': [...trainerFiles, 'predict.jsonl'], config: ['args.json']},
		argumentsOf('swift.trainers.arguments\nSeq2SeqTrainingArguments'),
	],
	'llama-factory': ['checkpoint-4', {
		...ofTheTrainer,
		'trainer-state': trainerFiles,
		module: ['value_head.safetensors'],
	}],
	'llama-factory-v1': ['checkpoint-4', {
		weights: ['model/model.safetensors'],
		optimizer: ['optimizer/state_dict.pt'],
		rng: ['rng_state/rank_0.pt'],
		dataloader: ['dataloader/rank_0.pt'],
		'trainer-state': ['CHECKPOINT_COMPLETE', 'metadata.json'],
	}],
	torchtune: ['epoch_0', {
		weights: ['model-00001-of-00001.safetensors', 'model.safetensors.index.json', 'adapter_model.pt'],
		config: ['config.json', 'original/params.json'],
		'trainer-state': ['original_repo_id.json'],
		module: ['LICENSE'],
	}],
	litgpt: ['step-000004', {weights: ['lit_model.pth.lora'], config: ['model_config.yaml', 'prompt_style.yaml']}],
	openrlhf: [
		'global_step4',
		{weights: ['mp_rank_00_model_states.pt'], 'trainer-state': ['metric.json']},
		{'metric.json': '{"metric_key": null}'},
	],
	slime: [
		'iter_0000004',
		{weights: dcp(''), 'trainer-state': ['common.pt', 'metadata.json']},
		{'../rollout/global_dataset_state_dict_4.pt': ''},
	],
	composer: ['ep0-ba4', {weights: dcp('')}],
	plain: ['step_4', {weights: ['net.pt'], optimizer: ['optimizer.pt'], scheduler: ['lr_scheduler.pt']}],
};

function inventoryOf(t, saveName, fileNames, contents = {}) {
	const files = [...fileNames.map(name => [name, '']), ...Object.entries(contents)];
	const root = makeTree(t, Object.fromEntries(files.map(([name, content]) => [`${saveName}/${name}`, content])));
	return takeInventory(path.join(root, saveName));
}

// The saves of these are single files, which trainers.test.js reads.
const withFileSaves = new Set(['timm', 'ultralytics']);

for (const trainer of trainers.filter(({name}) => !withFileSaves.has(name))) {
	test(`a save of ${trainer.name} is recognised, and each of its files has its role`, t => {
		const [saveName, namesByRole, contents] = saves[trainer.name];
		const fileNames = Object.values(namesByRole).flat();
		const inventory = inventoryOf(t, saveName, [...fileNames, 'notes.md'], contents);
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
