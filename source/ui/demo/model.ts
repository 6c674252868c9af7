import {Buffer} from 'node:buffer';
import {share, wholeBox} from '../../core/box.js';
import type {Value} from '../../formats/codecs/pickle/values.js';
import {layOutSafetensors} from '../../formats/codecs/safetensors.js';
import {archiveOutput, literalTensor} from '../../formats/codecs/torch/write.js';

/** A tiny Llama, so that an export of it is a model that transformers loads. */
export const llamaConfig = {
	architectures: ['LlamaForCausalLM'],
	model_type: 'llama',
	dtype: 'float32',
	hidden_size: 128,
	intermediate_size: 352,
	num_attention_heads: 4,
	num_key_value_heads: 4,
	num_hidden_layers: 4,
	vocab_size: 2001,
	tie_word_embeddings: false,
};

type Weight = {name: string; shape: number[]; values: Float32Array};

/** Weights that take a random walk, as those of a real run seem to. The same seed gives the same demo. */
export class DemoModel {
	readonly weights: Weight[];
	private seed = 1;

	/** Every model begins from the same weights, and then goes its own way. */
	constructor(seed = 1) {
		this.weights = shapes().map(([name, shape]) => {
			const values = new Float32Array(shape.reduce((a, b) => a * b));
			return {name, shape, values: values.fill(shape.length === 1 ? 1 : 0)};
		});
		this.walk(() => 0.07);
		this.seed ^= seed;
	}

	/** `speedOf` scales how far each weight moves. */
	train(speedOf: (name: string) => number = () => 1): void {
		// The embeddings stand still and later layers move most, to give a diff something to show.
		const depthFactor = (index: number): number => index === 0 ? 0 : 0.1 + ((index / this.weights.length) ** 4);
		this.walk((name, index) => 0.016 * speedOf(name) * depthFactor(index));
	}

	/** A loss that falls faster with a higher `speed`. */
	lossAt(step: number, speed = 1): number {
		return 1.9 + (55 / Math.sqrt((speed * step) + 150)) + (0.06 * this.noise());
	}

	/** From -0.5 to 0.5, by xorshift. */
	noise(): number {
		this.seed ^= this.seed << 13;
		this.seed ^= this.seed >>> 17;
		this.seed ^= this.seed << 5;
		return this.seed / (2 ** 32);
	}

	private walk(distanceOf: (name: string, index: number) => number): void {
		for (const [index, {name, values}] of this.weights.entries()) {
			const distance = distanceOf(name, index);
			values.set(values.map(value => value + (distance * this.noise())));
		}
	}
}

type NamedShape = [name: string, shape: number[]];

function shapes(): NamedShape[] {
	const {hidden_size: hidden, intermediate_size: inner, vocab_size: vocabulary} = llamaConfig;
	const layer: Record<string, number[]> = {
		'self_attn.q_proj': [hidden, hidden],
		'self_attn.k_proj': [hidden, hidden],
		'self_attn.v_proj': [hidden, hidden],
		'self_attn.o_proj': [hidden, hidden],
		'mlp.gate_proj': [inner, hidden],
		'mlp.up_proj': [inner, hidden],
		'mlp.down_proj': [hidden, inner],
		input_layernorm: [hidden],
		post_attention_layernorm: [hidden],
	};
	const layers = Array.from({length: llamaConfig.num_hidden_layers}, (_, index) =>
		Object.entries(layer).map(([name, shape]): NamedShape => [`model.layers.${index}.${name}.weight`, shape]));
	return [
		['model.embed_tokens.weight', [vocabulary, hidden]],
		...layers.flat(),
		['model.norm.weight', [hidden]],
		['lm_head.weight', [vocabulary, hidden]],
	];
}

export function serializeWeights(weights: Weight[], rank: number, worldSize: number): Buffer {
	const slices = weights.map(weight => ({...rowsOf(weight, rank, worldSize), dtype: 'F32' as const}));
	const {header, order} = layOutSafetensors(slices, {format: 'pt'});
	return Buffer.concat([header, ...order.map(({values}) => new Uint8Array(values.buffer))]);
}

/** The state of SGD with momentum, as torch.save would write it. */
export function serializeOptimizer(weights: Weight[], rank: number, worldSize: number): Buffer {
	const state = new Map(weights.map((weight): [Value, Value] => {
		const {name, shape, values} = rowsOf(weight, rank, worldSize);
		return [name, new Map([['momentum_buffer', literalTensor(values.map(value => value / 100), shape)]])];
	}));
	const group = new Map<Value, Value>([['params', weights.map(({name}) => name)]]);
	return torchSave(new Map<Value, Value>([['state', state], ['param_groups', [group]]]));
}

export function torchSave(value: Value): Buffer {
	const {segments} = archiveOutput('', value);
	return Buffer.concat(segments.flatMap(segment => segment.kind === 'bytes' ? [segment.data] : []));
}

function rowsOf({name, shape, values}: Weight, rank: number, worldSize: number): Weight {
	const {start, size} = share(wholeBox(shape), 0, rank, worldSize);
	const row = values.length / shape[0]!;
	return {name, shape: size, values: values.slice(row * start[0]!, row * (start[0]! + size[0]!))};
}
