// The formats that `--to` can name. A writer takes any expressions, so it serves exports, averages and merges alike.
import type {Expression} from '../../core/expression.js';
import type {Output} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';

export type WriteRequest = {
	tensors: Expression[];
	destination: string;
	/** The checkpoint whose own names the tensors have, if they do. Its keys and its settings are then kept. */
	source?: OpenCheckpoint;
	maxShardSize?: number;
	/** What the model's library calls a torch file of weights, less the extension. */
	torchStem?: string;
};

export type WrittenFiles = {
	outputs: Output[];
	/** Whether the destination is a directory of the outputs, or is itself the one output. */
	shape: 'directory' | 'file';
	/** What the names of side files must start with, so that they lie beside the weights. */
	sidePrefix: string;
};

export type Writer = {
	description: string;
	/**
	The names that the tensors must come with.
	- `source`: the checkpoint's own.
	- `state-dict`: the same, unless a config is given that turns a trainer's names into transformers'.
	- `transformers`: those of save_pretrained, which are then mapped to the trainer's.
	*/
	names: 'source' | 'state-dict' | 'transformers';
	/** Writers are imported on first use, which keeps start-up short. */
	load: () => Promise<{write: (request: WriteRequest) => WrittenFiles}>;
};

const torchtitan = (release: string): Writer => ({
	description: `a transformers model under torchtitan ${release}'s names, to start a run from`,
	names: 'transformers',
	load: async () => import('./dcp.js'),
});

export const writers = {
	dcp: {
		description: 'a distributed checkpoint under the source\'s own names',
		names: 'source',
		load: async () => import('./dcp.js'),
	},
	torch: {
		description: 'one state dict, as torch.save writes it',
		names: 'state-dict',
		load: async () => import('./torch.js'),
	},
	megatron: {
		description: 'a transformers model under Megatron\'s names, to start a run from',
		names: 'transformers',
		load: async () => import('./megatron.js'),
	},
	'torchtitan-0.2': torchtitan('0.2'),
	'torchtitan-0.3': torchtitan('0.3'),
	'torchtitan-0.4': torchtitan('0.4'),
} satisfies Record<string, Writer>;

export type WriterName = keyof typeof writers;

/** `hf` is the default. It is not in the registry, since it is what the export operation itself lays out. */
export type Target = 'hf' | WriterName;

export const targets = ['hf', ...Object.keys(writers)] as Target[];

/** With `--to torch`, a destination of such a name is the file itself. */
export const isTorchFileName = (destination: string): boolean => /\.(?:pt|pth|bin)$/.test(destination);
