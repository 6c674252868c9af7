// A tiny model with a tokenizer, and a reader of GGUF that shares no code with the product.
import fs from 'node:fs';
import path from 'node:path';
import {f32, safetensors} from './safetensors.js';
import {makeTree} from './tree.js';

export const rows = 12;

export const llamaConfig = {
	model_type: 'llama',
	architectures: ['LlamaForCausalLM'],
	vocab_size: rows,
	hidden_size: 32,
	intermediate_size: 32,
	num_hidden_layers: 1,
	num_attention_heads: 4,
	num_key_value_heads: 2,
	tie_word_embeddings: true,
	eos_token_id: 6,
};

export const waves = (shape, phase = 0) =>
	f32(shape, Array.from({length: shape.reduce((a, b) => a * b)}, (_, index) => Math.sin(index + phase)));

export function llamaTensors(phase = 0) {
	const shapes = {
		input_layernorm: [32],
		post_attention_layernorm: [32],
		'self_attn.q_proj': [32, 32],
		'self_attn.k_proj': [16, 32],
		'self_attn.v_proj': [16, 32],
		'self_attn.o_proj': [32, 32],
		'mlp.gate_proj': [32, 32],
		'mlp.up_proj': [32, 32],
		'mlp.down_proj': [32, 32],
	};
	const layer = Object.entries(shapes).map(([name, shape]) => [`model.layers.0.${name}.weight`, waves(shape, phase)]);
	return {
		'model.embed_tokens.weight': waves([rows, 32], phase),
		'model.norm.weight': waves([32], phase),
		...Object.fromEntries(layer),
	};
}

export const added = (id, content, special = true) => ({id, content, special});

export const byteLevelTokenizer = {
	added_tokens: [added(6, '<end>'), added(7, '<think>', false)],
	normalizer: null,
	pre_tokenizer: {type: 'ByteLevel', add_prefix_space: false, trim_offsets: true, use_regex: true},
	post_processor: null,
	model: {type: 'BPE', vocab: {a: 0, b: 1, c: 2, ab: 3, abc: 4, constructor: 5}, merges: [['a', 'b'], ['ab', 'c']]},
};

/** Each of `tensors`, `config`, `tokenizer` and `files` changes the usual ones. Undefined removes an entry. */
export function modelFiles({tensors, config, tokenizer, files} = {}) {
	const defined = entries => Object.entries(entries).filter(([, value]) => value !== undefined);
	const all = defined({
		'config.json': {...llamaConfig, ...config},
		'tokenizer.json': {...byteLevelTokenizer, ...tokenizer},
		'tokenizer_config.json': {eos_token: '<end>'},
		...files,
	});
	const asText = value => typeof value === 'string' ? value : JSON.stringify(value);
	return {
		'model.safetensors': safetensors(Object.fromEntries(defined({...llamaTensors(), ...tensors}))),
		...Object.fromEntries(all.map(([name, value]) => [name, asText(value)])),
	};
}

/** A model's directory, and a path for its GGUF in an empty one. */
export const tinyModel = (t, changes) =>
	({source: makeTree(t, modelFiles(changes)), out: path.join(makeTree(t), 'model.gguf')});

/** Each tensor's `data` runs on to the end of the file. */
export function readGguf(file) {
	const bytes = fs.readFileSync(file);
	let at = 8;
	const take = length => {
		at += length;
		return bytes.subarray(at - length, at);
	};

	const word = () => take(4).readUInt32LE();
	const long = () => Number(take(8).readBigUInt64LE());
	const text = () => take(long()).toString();
	const times = (length, read) => Array.from({length}, () => read());
	const readers = {
		4: word,
		5: () => take(4).readInt32LE(),
		6: () => take(4).readFloatLE(),
		7: () => take(1)[0] === 1,
		8: text,
		9() {
			const read = readers[word()];
			return times(long(), read);
		},
	};
	const tensorCount = long();
	const metadata = Object.fromEntries(times(long(), () => [text(), readers[word()]()]));
	const entries = times(tensorCount, () => [text(), {shape: times(word(), long), type: word(), offset: long()}]);
	const start = Math.ceil(at / 32) * 32;
	const tensors = entries.map(([name, {offset, ...entry}]) =>
		[name, {...entry, offset: start + offset, data: bytes.subarray(start + offset)}]);
	return {metadata, tensors: Object.fromEntries(tensors)};
}
