// All that ckptop knows of each trainer. To add one, add an entry here and a case in test/trainers/table.test.js.
import {basename, dirname} from '../storage/location.js';
import {isStandardName} from '../formats/hf/files.js';
import {plainLoopWeights} from '../formats/reading/trainer-state.js';
import {stepFromName} from '../formats/step.js';
import {readLightningCurves, readLightningRecord, whyLightningLogUnread} from './records/lightning.js';
import {readManifestRecord, readPlainRecord} from './records/plain.js';
import {readTransformersCurves, readTransformersRecord} from './records/transformers.js';
import type {FileRule, TrackerRule, Trainer} from './trainer.js';

const stepOf = (save: string): string => String(stepFromName(basename(save)) ?? 'STEP');

const iterationTracker: TrackerRule = {
	file: 'latest_checkpointed_iteration.txt',
	saveNames: text => [`global_step_${text}`, `iter_${text.padStart(7, '0')}`, text],
};

// The Trainer saves through accelerate when it runs under FSDP or DeepSpeed, so the two have these in common.
const accelerateFiles: FileRule[] = [
	[/^pytorch_model_fsdp(?:_\d+)?(?:_rank\d+)?\.bin$/, 'weights'],
	[/^optimizer(?:_\d+)?(?:_rank\d+)?\.bin$/, 'optimizer'],
	[/^scheduler(?:_\d+)?\.bin$/, 'scheduler'],
	[/^random_states_\d+\.pkl$/, 'rng'],
	[/^(?:sampler|dl_state_dict)(?:_\d+)?\.bin$/, 'dataloader'],
	[/^(?:scaler\.pt|custom_checkpoint_\d+\.pkl|zero_to_fp32\.py)$/, 'trainer-state'],
];
const accelerateFolders: FileRule[] = [
	[/^pytorch_model(?:_fsdp)?(?:_\d+)?$/, 'weights'],
	[/^optimizer_\d+$/, 'optimizer'],
];

const copyWord = /(?<![a-z])(?:best|final|keep|kept|old|bak|backup|copy|export|exported|merged|hf)(?![a-z])/i;

/** Whether a folder with a model in it is a save or a copy in its own right, and no part of the directory around it. */
function isSeparateSave(name: string, inFolder: string[]): boolean {
	const hasTrainerFiles = inFolder.some(file => file === 'trainer_state.json' || file === 'training_args.bin');
	return hasTrainerFiles || stepFromName(name) !== undefined || copyWord.test(name);
}

const sharded: Trainer = {
	name: 'sharded',
	label: 'a trainer that writes the sharded format',
	saveName: /^micro_\d+$/,
	signature: /^weights_rank\d+\.safetensors$/,
	isConvention: true,
	markers: ['manifest.json'],
	readRecord: readManifestRecord,
	resume: save => `Load ${save} with the trainer's loader for the sharded format.`,
};

const transformers: Trainer = {
	name: 'transformers',
	label: 'the transformers Trainer',
	saveName: /^checkpoint-\d+$/,
	savesModelDirectory: true,
	signature: /^(?:trainer_state\.json|training_args\.bin)$/,
	files: [
		[/^rank\d+-of-\d+-optimizer\.pt$/, 'optimizer'],
		[/^(?:trainer_state\.json|training_args\.bin|checkpoint-is-incomplete\.txt)$/, 'trainer-state'],
		...accelerateFiles,
	],
	folders: accelerateFolders,
	isModelFolder({name, inFolder, inSave}) {
		// DeepSpeed writes one folder for each save. Of several, only the one that `latest` names belongs to this save.
		const tags = inSave.filter(entry => /^global_step\d+$/.test(entry));
		// PEFT saves each adapter but the default one in a folder of its name, with no model card of its own.
		const isAdapter = inFolder.includes('adapter_config.json') && !inSave.includes('config.json')
			&& !inFolder.includes('README.md') && !isSeparateSave(name, inFolder);
		return isAdapter || (tags.length === 1 && tags[0] === name);
	},
	nestings: [/(?<=\/checkpoint[-_]\d+)\/global_step\d+$/],
	markers: ['trainer_state.json'],
	unfinishedFlag: 'checkpoint-is-incomplete.txt',
	missingForResume(has) {
		// A script that calls accelerate itself may keep a trainer_state.json too.
		if (has(/^random_states_\d+\.pkl$/)) {
			return [];
		}

		if (has(plainLoopWeights) && !has(/^training_args\.bin$/)) {
			return [];
		}

		const isDeepspeed = has(/^global_step\d+\//);
		// Without scheduler.pt the Trainer skips the optimizer too, and says nothing.
		const needed = ['trainer_state.json', isDeepspeed ? 'latest' : 'scheduler.pt'];
		if (has(/^optimizer\.bin$/)) {
			needed.push('pytorch_model_fsdp.bin');
		}

		if (has(/^optimizer_0\//)) {
			needed.push('pytorch_model_fsdp_0');
		}

		return needed.filter(name => !has(new RegExp(`^${name}(?:/|$)`)));
	},
	namesSavesToKeep: true,
	readRecord: readTransformersRecord,
	readCurves: readTransformersCurves,
	resume: save => `Call trainer.train(resume_from_checkpoint=${JSON.stringify(save)}).`,
};

const accelerate: Trainer = {
	name: 'accelerate',
	label: 'accelerate',
	saveName: /^checkpoint_\d+$/,
	savesModelDirectory: true,
	signature: /^(?:random_states_\d+\.pkl$|pytorch_model_fsdp_\d+\/)/,
	files: [
		[/^(?:model_\d+\.safetensors|pytorch_model_\d+\.bin|pytorch_lora_weights\.(?:safetensors|bin))$/, 'weights'],
		...accelerateFiles,
	],
	folders: accelerateFolders,
	// A script's hook may put each model in a folder, as those of diffusers do with unet and unet_ema.
	isModelFolder({name, inFolder, inSave, hasOwnWeights}) {
		const isDiffusers = name.startsWith('text_encoder') || inFolder.some(file => file.startsWith('diffusion_'));
		// Beside the weights of FSDP or DeepSpeed, any other model is one that somebody merged from them.
		const hasShardedWeights = inSave.some(entry => /^pytorch_model(?:_fsdp|(?:_\d+)?$)/.test(entry));
		const holdsModel = inFolder.some(file => isStandardName(file)) && !isSeparateSave(name, inFolder);
		return holdsModel && !hasOwnWeights && (isDiffusers || !hasShardedWeights);
	},
	nestings: [/\/pytorch_model_fsdp_\d+$/],
	lastFile: {name: 'random_states_0.pkl'},
	missingForResume(has) {
		// It numbers the second of each kind 1, and leaves the first without a number.
		const kinds = [['model', 'safetensors'], ['pytorch_model', 'bin'], ['optimizer', 'bin'], ['scheduler', 'bin']];
		const hasFile = (name: string): boolean => has(new RegExp(`^${name}$`));
		const firsts = kinds.filter(([kind, type]) => hasFile(`${kind}_1.${type}`)).map(parts => parts.join('.'));
		return has(/^random_states_\d+\.pkl$/) ? firsts.filter(name => !hasFile(name)) : [];
	},
	resume: save => `Call accelerator.load_state(${JSON.stringify(save)}).`,
};

const verl: Trainer = {
	name: 'verl',
	label: 'verl',
	saveName: /^global_step_\d+$/,
	signature: /^(?:(?:actor|critic)\/)?(?:model_world_size_\d+_rank_\d+\.pt|ckpt_contents\.json)$/,
	files: [
		[/^data(?:_\d+)?\.pt$/, 'dataloader'],
		[/^(?:lora_train_meta|ckpt_contents|transformer_config)\.json$/, 'trainer-state'],
	],
	folders: [
		[/^(?:actor|critic|ref|model|huggingface|dist_ckpt|lora_adapter|adapter)$/, 'weights'],
		[/^optimizer$/, 'optimizer'],
		[/^extra$/, 'trainer-state'],
	],
	opaqueFolders: [[/^transfer_queue$/, 'dataloader']],
	roles: ['actor', 'critic', 'ref'],
	weightsFolders: ['model', 'huggingface', 'dist_ckpt'],
	nestings: [
		/(?<=\/(?:global_step_|step[-_]?|checkpoint[-_])\d+)\/(?:actor|critic)$/,
		/(?<=\/(?:actor|critic|global_step_\d+))\/(?:model\/)?(?:huggingface|dist_ckpt)$/,
	],
	lastFile: {name: 'data.pt', when: /^actor\//},
	// It rotates the actor and the critic separately, and never removes the directory around them.
	leftovers: /^(?:data\.pt$|transfer_queue\/|critic\/)/,
	trackers: [iterationTracker],
	missingForResume(has) {
		const lacks = (role: string, kind: string): boolean => has(new RegExp(`^${role}model_world_size_`))
			&& !has(new RegExp(`^${role}${kind}_world_size_`));
		return ['', 'actor/', 'critic/'].flatMap(role =>
			['optim', 'extra_state'].filter(kind => lacks(role, kind)).map(kind => `${role}${kind}_world_size_*.pt`));
	},
	resume: save => `Start verl with trainer.resume_mode=resume_path trainer.resume_from_path=${save}.`,
};

const lightning: Trainer = {
	name: 'lightning',
	label: 'Lightning',
	saveName: /^(?:epoch|step)=\d+(?:[-_][A-Za-z][\w/]*=(?:-?\d+(?:\.\d+)?(?:e[-+]\d+)?|nan|inf))*(?:-v\d+)?\.ckpt$/,
	saveSuffix: '.ckpt',
	signature: /^meta\.pt$/,
	files: [[/^(?:meta\.pt|zero_to_fp32\.py)$/, 'trainer-state']],
	lastFile: {name: 'meta.pt', when: /\.distcp$/},
	namesSavesToKeep: true,
	readRecord: readLightningRecord,
	readCurves: readLightningCurves,
	whyLogUnread: whyLightningLogUnread,
	resume: save => `Call trainer.fit(model, ckpt_path=${JSON.stringify(save)}).`,
};

const deepspeed: Trainer = {
	name: 'deepspeed',
	label: 'DeepSpeed',
	saveName: /^global_step\d+$/,
	signature: /^(?:[^/]+\/)?[^/]*model_states\.pt$/,
	files: [[/^zero_to_fp32\.py$/, 'trainer-state']],
	opaqueFolders: [[/^offloaded_tensors$/, 'optimizer']],
	trackers: [{file: 'latest', saveNames: text => [text]}, {file: 'latest_universal', saveNames: text => [text]}],
	resume: save => `Call engine.load_checkpoint(${JSON.stringify(dirname(save))}, ${JSON.stringify(basename(save))}).`,
};

const megatron: Trainer = {
	name: 'megatron',
	label: 'Megatron',
	saveName: /^iter_\d{7,}$/,
	signature: /^(?:release\/|iter_\d+\/)?(?:common\.pt|run_config\.yaml)$/,
	files: [
		[/^(?:common\.pt|metadata\.json)$/, 'trainer-state'],
		[/^(?:(?:modelopt_)?run_config\.yaml|(?:latest_)?train_state\.pt)$/, 'trainer-state'],
	],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	lastFile: {name: 'metadata.json', when: /\.distcp$/},
	trackers: [iterationTracker],
	resume: save => `Start Megatron with --load ${dirname(save)} --ckpt-step ${stepOf(save)}.`,
};

const torchtitan: Trainer = {
	name: 'torchtitan',
	label: 'torchtitan',
	saveName: /^step-\d+$/,
	signature: /^metadata\.pkl$/,
	resume: save => `Start torchtitan with --resume-step ${stepOf(save)} (before 0.4, --checkpoint.load_step).`,
};

const olmoCore: Trainer = {
	name: 'olmo-core',
	label: 'OLMo-core',
	saveName: /^step\d+$/,
	sharesNames: true,
	signature: /^model_and_optim\//,
	files: [[/^(?:\.metadata\.json|data_paths\.txt)$/, 'trainer-state']],
	folders: [[/^model_and_optim$/, 'weights']],
	opaqueFolders: [[/^train$/, 'trainer-state']],
	weightsFolders: ['model_and_optim'],
	nestings: [/\/model_and_optim$/],
	lastFile: {name: '.metadata.json'},
	resume: save => `Start OLMo-core with --trainer.load_path=${save}.`,
};

const nemoRl: Trainer = {
	name: 'nemo-rl',
	label: 'NeMo-RL',
	saveName: /^step_\d+$/,
	sharesNames: true,
	signature: /^policy\/weights(?:\/|$)/,
	files: [[/^(?:training_info\.json|config\.yaml)$/, 'trainer-state']],
	folders: [[/^(?:policy|weights|model)$/, 'weights'], [/^(?:optimizer|optim)$/, 'optimizer']],
	opaqueFolders: [[/^tokenizer$/, 'tokenizer']],
	roles: ['policy', 'critic', 'ref'],
	weightsFolders: ['weights', 'model'],
	nestings: [/\/policy\/weights(?:\/model|\/iter_\d+)?$/, /(?<=\/step_\d+)\/policy$/],
	resume: save => `Move any later saves out of ${dirname(save)}, since NeMo-RL resumes from the highest step there.`,
};

const plainWord = '(?:ckpt|checkpoint|model|weights|state|snapshot)';
const plainUnit = '(?:global_step|step|iter|iteration|it|epoch|ep)';
const plainNumber = String.raw`${plainUnit}[-_.=]?\d+`;
const plainStem = String.raw`(?:${plainWord}[-_.]?\d+|(?:${plainWord}[-_.])?${plainNumber}(?:[-_.]${plainNumber})?)`;
const perRank = String.raw`(?:[-_]?(?:(?:dp)?rank)?[-_]?\d+)?\.(?:pt|pth|bin|pkl)$`;

/** A hand-written loop. Its rules also apply to every other trainer's saves, since users add such files to those. */
const plainLoop: Trainer = {
	name: 'plain',
	label: 'a plain training loop',
	saveName: new RegExp(String.raw`^${plainStem}(?:\.(?:pt|pth|ckpt|bin|safetensors|pt\.tar|pth\.tar))?$`),
	sharesNames: true,
	isConvention: true,
	files: [
		[/^optim(?:izer)?\.(?:pt|pth|bin|safetensors)$/, 'optimizer'],
		[new RegExp(`^(?:lr_)?scheduler(?:_state)?${perRank}`), 'scheduler'],
		[new RegExp(`^rng(?:_states?)?${perRank}`), 'rng'],
		[new RegExp(`^(?:(?:train|val|valid)_)?(?:data_?loader|energon)(?:_state)?${perRank}`), 'dataloader'],
		[/^(?:training_state\.json|(?:grad_)?scaler\.pt)$/, 'trainer-state'],
	],
	folders: [
		[/^(?:optimizer|optim)$/, 'optimizer'],
		[/^(?:(?:train|val|valid)_)?(?:data_?loader|energon)(?:_state)?$/, 'dataloader'],
	],
	isModelFolder: ({name, hasOwnWeights}) => !hasOwnWeights && /^(?:model|weights|sharded|dcp)$/.test(name),
	weightsFolders: ['weights', 'model', 'sharded', 'dcp'],
	nestings: [/(?<=\/(?:global_step_|step[-_]?|checkpoint[-_])\d+)\/(?:model|weights|sharded|dcp)$/],
	readRecord: readPlainRecord,
	resume: save => `Load ${save} in the training script.`,
};

/** Where several fit a save, as when the Trainer drives DeepSpeed, the first is the one that resumes from it. */
export const trainers: Trainer[] = [
	sharded,
	transformers,
	accelerate,
	verl,
	lightning,
	deepspeed,
	megatron,
	torchtitan,
	olmoCore,
	nemoRl,
	plainLoop,
];

export function mayBeNamedBy({saveName, saveSuffix}: Trainer, name: string): boolean {
	return saveName.test(name) || (saveSuffix !== undefined && name.endsWith(saveSuffix));
}

/** The trainers that had a hand in a save, from its name and its files' relative names. The main one comes first. */
export function trainersOf(saveName: string, fileNames: string[]): Trainer[] {
	const byFiles = trainers.filter(({signature}) => signature && fileNames.some(name => signature.test(name)));
	// An export is often named after the save that it was made from.
	const isModelDirectory = fileNames.some(name => isStandardName(name));
	const byName = trainers.filter(trainer => !trainer.sharesNames && mayBeNamedBy(trainer, saveName))
		.filter(({savesModelDirectory}) => savesModelDirectory === true || !isModelDirectory);
	return [...new Set([...byFiles, ...byName, plainLoop])];
}

export const trackerRules: TrackerRule[] = [...new Set(trainers.flatMap(({trackers}) => trackers ?? []))];
