// Inputs as wide as the largest open models, with tiny tensors. They need only Node.
import {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';

const [hidden, inner, vocabulary] = [8, 4, 16];
const layersPerFile = 2;

function shapesOfLayer(layer, experts) {
	const shapes = {
		'input_layernorm.weight': [hidden],
		'post_attention_layernorm.weight': [hidden],
		'self_attn.q_norm.weight': [hidden],
		'self_attn.k_norm.weight': [hidden],
		...Object.fromEntries([...'qkvo'].map(name => [`self_attn.${name}_proj.weight`, [hidden, hidden]])),
		'mlp.gate.weight': [experts, hidden],
	};
	for (let expert = 0; expert < experts; expert++) {
		shapes[`mlp.experts.${expert}.gate_proj.weight`] = [inner, hidden];
		shapes[`mlp.experts.${expert}.up_proj.weight`] = [inner, hidden];
		shapes[`mlp.experts.${expert}.down_proj.weight`] = [hidden, inner];
	}

	return Object.entries(shapes).map(([name, shape]) => [`model.layers.${layer}.${name}`, shape]);
}

/** BF16 values between 1/128 and 1/32, which are the same for the same seed. */
function writeTensors(file, shapes, seed) {
	let end = 0;
	const header = Buffer.from(JSON.stringify(Object.fromEntries(shapes.map(([name, shape]) => {
		const start = end;
		end += 2 * shape.reduce((product, length) => product * length);
		return [name, {dtype: 'BF16', shape, data_offsets: [start, end]}];
	}))));
	let state = seed + 1;
	const values = Uint16Array.from({length: end / 2}, () => {
		state = (state * 48_271) % 2_147_483_647;
		return 0x3C_00 + (state % 256);
	});
	const length = Buffer.alloc(8);
	length.writeUInt32LE(header.length);
	fs.writeFileSync(file, Buffer.concat([length, header, Buffer.from(values.buffer)]));
}

const writeJson = (directory, name, value) => fs.writeFileSync(path.join(directory, name), JSON.stringify(value));

/** A Qwen3-MoE as transformers saves it, with 3 tensors for each expert of each layer. */
export function writeMixture(directory, layers, experts = 384) {
	fs.mkdirSync(directory, {recursive: true});
	const ends = ['model.embed_tokens.weight', 'lm_head.weight'].map(name => [name, [vocabulary, hidden]]);
	const files = [[...ends, ['model.norm.weight', [hidden]]]];
	for (let layer = 0; layer < layers; layer++) {
		(files[Math.floor(layer / layersPerFile)] ??= []).push(...shapesOfLayer(layer, experts));
	}

	const padded = number => String(number).padStart(5, '0');
	const places = files.flatMap((shapes, index) => {
		const name = `model-${padded(index + 1)}-of-${padded(files.length)}.safetensors`;
		writeTensors(path.join(directory, name), shapes, index);
		return shapes.map(([tensor]) => [tensor, name]);
	});
	writeJson(directory, 'model.safetensors.index.json', {metadata: {}, weight_map: Object.fromEntries(places)});
	writeJson(directory, 'config.json', {
		architectures: ['Qwen3MoeForCausalLM'],
		model_type: 'qwen3_moe',
		dtype: 'bfloat16',
		hidden_size: hidden,
		head_dim: hidden,
		moe_intermediate_size: inner,
		vocab_size: vocabulary,
		num_attention_heads: 1,
		num_key_value_heads: 1,
		num_experts: experts,
		num_hidden_layers: layers,
		tie_word_embeddings: false,
	});
}

/** A LoRA of rank 1 on every expert of that mixture. */
export function writeExpertAdapter(directory, layers, experts = 384) {
	fs.mkdirSync(directory, {recursive: true});
	const targets = Array.from({length: layers}, (_, layer) => shapesOfLayer(layer, experts)).flat()
		.filter(([name]) => name.includes('.experts.'));
	const factors = targets.flatMap(([name, [rows, columns]]) => [['A', [1, columns]], ['B', [rows, 1]]]
		.map(([factor, shape]) => [`base_model.model.${name.replace('.weight', `.lora_${factor}.weight`)}`, shape]));
	writeTensors(path.join(directory, 'adapter_model.safetensors'), factors, 0);
	const settings = {peft_type: 'LORA', r: 1, lora_alpha: 2, target_modules: ['gate_proj', 'up_proj', 'down_proj']};
	writeJson(directory, 'adapter_config.json', settings);
}

/** The `sharded` format, in which each rank has two rows of every tensor. */
export function writeRanks(directory, ranks, tensors) {
	fs.mkdirSync(directory, {recursive: true});
	const names = Array.from({length: tensors}, (_, index) => `layers.${index}.weight`);
	const files = Array.from({length: ranks}, (_, rank) => {
		const name = `weights_rank${rank}.safetensors`;
		writeTensors(path.join(directory, name), names.map(tensor => [tensor, [2, hidden]]), rank);
		const bytes = fs.readFileSync(path.join(directory, name));
		return [name, {rank, bytes: bytes.length, sha256: createHash('sha256').update(bytes).digest('hex')}];
	});
	const listed = {dtype: 'BF16', shape: [2 * ranks, hidden], placement: 'rows'};
	writeJson(directory, 'manifest.json', {
		format: 'sharded',
		version: 1,
		step: 1,
		world_size: ranks,
		tensors: Object.fromEntries(names.map(name => [name, listed])),
		files: Object.fromEntries(files),
	});
}
