/** A tiny Llama, so that an export of it is a model that transformers loads. */
export const config = {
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

export type Weight = {name: string; shape: number[]; values: Float32Array};

/** Weights that wander like those of a run: a little further from the start at each save. */
export class Model {
	readonly weights: Weight[];
	private seed = 1;

	constructor() {
		this.weights = shapes().map(([name, shape]) => ({name, shape, values: new Float32Array(shape.reduce((a, b) => a * b)).fill(shape.length === 1 ? 1 : 0)}));
		this.wander(() => 0.07);
	}

	train(): void {
		// The embeddings stand still and later layers move most, to give a diff something to show.
		this.wander(index => 0.016 * ((index / this.weights.length) ** 4));
	}

	lossAt(step: number): number {
		return 1.9 + (55 / Math.sqrt(step + 150)) + (0.06 * this.noise());
	}

	private wander(distanceOf: (index: number) => number): void {
		for (const [index, {values}] of this.weights.entries()) {
			const distance = distanceOf(index);
			values.set(values.map(value => value + (distance * this.noise())));
		}
	}

	// From -0.5 to 0.5, by xorshift: the same demo every time.
	private noise(): number {
		this.seed ^= this.seed << 13;
		this.seed ^= this.seed >>> 17;
		this.seed ^= this.seed << 5;
		return this.seed / (2 ** 32);
	}
}

function shapes(): Array<[string, number[]]> {
	const {hidden_size: hidden, intermediate_size: inner, vocab_size: vocabulary} = config;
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
	const layers = Array.from({length: config.num_hidden_layers}, (_, index) =>
		Object.entries(layer).map(([name, shape]): [string, number[]] => [`model.layers.${index}.${name}.weight`, shape]));
	return [['model.embed_tokens.weight', [vocabulary, hidden]], ...layers.flat(), ['model.norm.weight', [hidden]], ['lm_head.weight', [vocabulary, hidden]]];
}
