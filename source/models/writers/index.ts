// The formats that a model can be written in. write-model.ts is the only caller of their writers.
import type {TitanRelease} from '../pretraining/recognise.js';
import type {Writer} from './writer.js';

const torchtitan = (release: TitanRelease): Writer => ({
	description: `a transformers model under ${release.replace('-', ' ')}'s names, to start a run from`,
	names: 'transformers',
	needsFloats: true,
	async load() {
		const {writeTorchtitan} = await import('./torchtitan.js');
		return {default: request => writeTorchtitan(request, release)};
	},
});

export const writers = {
	hf: {
		description: 'safetensors, as save_pretrained writes them',
		names: 'base',
		filePattern: /\.safetensors$/,
		quantisations: ['fp8-block', 'fp8-dynamic'] as const,
		load: async () => import('./hf.js'),
	},
	gguf: {
		description: 'one file with the tokenizer in it, for llama.cpp and Ollama',
		names: 'transformers',
		filePattern: /\.gguf$/i,
		isSelfContained: true,
		quantisations: ['q8_0', 'q4_0', 'q4_k_m', 'q5_k_m', 'q6_k'] as const,
		needsFloats: true,
		load: async () => import('./gguf.js'),
	},
	dcp: {
		description: 'a distributed checkpoint under the source\'s own names',
		names: 'source',
		load: async () => import('./dcp.js'),
	},
	torch: {
		description: 'one state dict, as torch.save writes it',
		names: 'state-dict',
		filePattern: /\.(?:pt|pth|bin)$/,
		load: async () => import('./torch.js'),
	},
	megatron: {
		description: 'a transformers model under Megatron\'s names, to start a run from',
		names: 'transformers',
		needsFloats: true,
		load: async () => import('./megatron.js'),
	},
	'torchtitan-0.2': torchtitan('torchtitan-0.2'),
	'torchtitan-0.3': torchtitan('torchtitan-0.3'),
	'torchtitan-0.4': torchtitan('torchtitan-0.4'),
} satisfies Record<string, Writer>;

export type WriterName = keyof typeof writers;

export const writerNames = Object.keys(writers) as WriterName[];

type Quantisation = Extract<typeof writers[WriterName], {quantisations: unknown}>['quantisations'][number];

export const quantisationsOf = (name: WriterName): Quantisation[] =>
	[...(writers[name] as Writer).quantisations ?? []] as Quantisation[];

export const isTorchFileName = (destination: string): boolean => writers.torch.filePattern.test(destination);
