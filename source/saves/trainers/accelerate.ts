// Scripts that call `accelerator.save_state`, such as those of diffusers.
import {pythonString} from '../../core/text.js';
import {isStandardName} from '../../formats/hf/files.js';
import type {FileRule} from '../../formats/roles.js';
import type {Trainer} from '../trainer.js';

// The Trainer saves through accelerate when it runs under FSDP or DeepSpeed, so the two have these in common.
export const accelerateFiles: FileRule[] = [
	[/^pytorch_model_fsdp(?:_\d+)?(?:_rank\d+)?\.bin$/, 'weights'],
	[/^optimizer(?:_\d+)?(?:_rank\d+)?\.bin$/, 'optimizer'],
	[/^scheduler(?:_\d+)?\.bin$/, 'scheduler'],
	[/^random_states_\d+\.pkl$/, 'rng'],
	[/^(?:sampler|dl_state_dict)(?:_\d+)?\.bin$/, 'dataloader'],
	[/^(?:scaler\.pt|custom_checkpoint_\d+\.pkl|zero_to_(?:fp32|torch)\.py)$/, 'trainer-state'],
];
export const accelerateFolders: FileRule[] = [
	[/^pytorch_model(?:_fsdp)?(?:_\d+)?$/, 'weights'],
	[/^optimizer_\d+$/, 'optimizer'],
];

const copyWord = /(?<![a-z])(?:best|final|keep|kept|old|bak|backup|copy|export|exported|merged|hf)(?![a-z])/i;

/** Whether a folder with a model in it is a save or a copy in its own right, and no part of the directory around it. */
export function isSeparateSave(name: string, inFolder: string[]): boolean {
	const hasTrainerFiles = inFolder.some(file => file === 'trainer_state.json' || file === 'training_args.bin');
	return hasTrainerFiles || /(?<![a-z])(?:step|iter|checkpoint)[-_=]?\d/i.test(name) || copyWord.test(name);
}

export const accelerate: Trainer = {
	name: 'accelerate',
	label: 'accelerate',
	saveName: /^checkpoint_(?<counter>\d+)$/,
	runFolders: ['checkpoints'],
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
	resume: ({path}) => ({python: `accelerator.load_state(${pythonString(path)})`}),
};
