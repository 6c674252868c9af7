import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {stringify} from 'yaml';
import {digested} from '../helpers/engine.js';
import {assertValues, blank, configOf, convert, nativeFixture, saveOf, weightsOf} from '../helpers/native.js';
import {makeTree} from '../helpers/tree.js';
import {toMegatron} from '#source/models/pretraining/megatron/convert.js';
import {withCommonVocabulary} from '#source/models/pretraining/megatron/vocabulary.js';
import {openCheckpoint} from '#source/saves/open.js';

const real = nativeFixture('megatron-qwen2');

function copyWithout(t, ...names) {
	const copy = path.join(makeTree(t, {}), 'iter_0000020');
	fs.cpSync(real.save, copy, {recursive: true, filter: file => !names.includes(path.basename(file))});
	return copy;
}

test('a real save at TP 2 gives the weights that transformers saved', async t => {
	const model = await convert(real.save, real.values);
	t.deepEqual(await digested(model.tensors), real.weights);
	t.deepEqual(model.warnings, []);
});

test('an import gives the layers that Megatron saved', async t => {
	const {tensors} = toMegatron(openCheckpoint(real.model).weights, configOf(real.values));
	const {'embedding.word_embeddings.weight': padded, ...saved} = await weightsOf(real.save);
	const {'embedding.word_embeddings.weight': embedding, ...imported} = await digested(tensors);
	t.deepEqual(imported, saved);
	t.deepEqual([padded.shape[0], embedding], [48, real.weights['model.embed_tokens.weight']]);
});

test('run_config.yaml and args each give the config that transformers saved', async t => {
	const unrecorded = /token_id|window|dropout|^(?:dtype|initializer_range|layer_types|transformers_|use_cache)/;
	const expected = Object.fromEntries(Object.entries(real.values).filter(([key]) => !unrecorded.test(key)));
	const sources = [real.save, copyWithout(t, 'run_config.yaml')];
	for (const {config} of await Promise.all(sources.map(save => convert(save, undefined, {deriveConfig: true})))) {
		t.like(JSON.parse(config.text), expected);
		t.regex(config.text, /"rope_theta": 1000\.0,/);
	}
});

test('without a config the names stay, and the warning says what to add', async t => {
	const model = await convert(real.save);
	t.deepEqual(model.tensors.map(({name}) => name), openCheckpoint(real.save).weights.map(({name}) => name));
	t.regex(model.warnings[0], /{deriveConfig}` or `{config}/);
});

test('Megatron\'s other DCP formats are refused', async t => {
	const {weights} = openCheckpoint(real.save);
	const save = copyWithout(t);
	fs.writeFileSync(path.join(save, 'metadata.json'), '{"sharded_backend": "zarr"}');
	await t.throwsAsync(convert(save, real.values, {tensors: weights}), {message: /torch_dcp and fsdp_dtensor/});
});

// One layer with a hidden size of 1, so that each row is one number: 2 heads of width 4 share 1 key-value head.
const layer = 'decoder.layers.0.';
const attention = {
	'embedding.word_embeddings.weight': [[4, 1]],
	'decoder.final_layernorm.weight': [[1]],
	[`${layer}self_attention.linear_qkv.layer_norm_weight`]: [[1]],
	[`${layer}self_attention.linear_qkv.weight`]: [[16, 1]],
	[`${layer}self_attention.linear_proj.weight`]: [[1, 8]],
	[`${layer}mlp.linear_fc1.layer_norm_weight`]: [[1], [5]],
};
const dense = {...attention, [`${layer}mlp.linear_fc1.weight`]: [[4, 1]], [`${layer}mlp.linear_fc2.weight`]: [[1, 2]]};
const sparse = {
	...attention,
	[`${layer}mlp.router.weight`]: [[2, 1]],
	[`${layer}mlp.experts.experts.linear_fc1.weight`]: [[2, 4, 1]],
	[`${layer}mlp.experts.experts.linear_fc2.weight`]: [[2, 1, 2]],
};

const llama = {
	model_type: 'llama',
	vocab_size: 3,
	hidden_size: 1,
	intermediate_size: 2,
	num_hidden_layers: 1,
	num_attention_heads: 2,
	num_key_value_heads: 1,
	head_dim: 4,
	tie_word_embeddings: true,
};
const mixtral = {...llama, model_type: 'mixtral', num_local_experts: 2, rms_norm_eps: 1e-6, rope_theta: 10_000};

// As Megatron-Bridge writes it, with every setting directly under `model`.
function runConfig(changes) {
	const model = {
		num_layers: 1,
		hidden_size: 1,
		ffn_hidden_size: 2,
		num_attention_heads: 2,
		num_query_groups: 1,
		kv_channels: 4,
		layernorm_epsilon: 1e-6,
		vocab_size: 3,
		seq_length: 16,
		share_embeddings_and_output_weights: true,
		rotary_base: 10_000,
		activation_func: {_call_: false, _target_: 'torch.nn.functional.silu'},
		...changes,
	};
	return {'run_config.yaml': stringify({model})};
}

const experts = {num_moe_experts: 2, moe_router_topk: 2};

test('interleaved RoPE puts the even rows of each query and key head first', async t => {
	const {tensors} = await convert(saveOf(t, dense, runConfig({rotary_interleaved: true})), llama);
	await assertValues(t, tensors, {
		'model.layers.0.self_attn.q_proj.weight': [[8, 1], [0, 2, 1, 3, 4, 6, 5, 7]],
		'model.layers.0.self_attn.k_proj.weight': [[4, 1], [8, 10, 9, 11]],
		'model.layers.0.self_attn.v_proj.weight': [[4, 1], [12, 13, 14, 15]],
		'model.embed_tokens.weight': [[3, 1], [0, 1, 2]],
	});
});

test('experts without QK norms become mixtral, under its own names, and go back', async t => {
	const save = saveOf(t, sparse, runConfig(experts));
	const {tensors, config} = await convert(save, undefined, {deriveConfig: true});
	t.like(config.values, {model_type: 'mixtral', num_local_experts: 2, intermediate_size: 2});
	await assertValues(t, tensors, {
		'model.layers.0.block_sparse_moe.gate.weight': [[2, 1], [0, 1]],
		'model.layers.0.block_sparse_moe.experts.1.w1.weight': [[2, 1], [4, 5]],
		'model.layers.0.block_sparse_moe.experts.1.w3.weight': [[2, 1], [6, 7]],
		'model.layers.0.block_sparse_moe.experts.1.w2.weight': [[1, 2], [2, 3]],
	});
	await assertValues(t, toMegatron(tensors, config).tensors, {
		'decoder.layers.mlp.experts.experts.linear_fc1.weight': [[1, 2, 4, 1], [0, 1, 2, 3, 4, 5, 6, 7]],
		'decoder.layers.mlp.linear_fc1.layer_norm_weight': [[1, 1], [5]],
		'decoder.layers.pre_mlp_layernorm.weight': [[1, 1], [5]],
	});
});

test('a norm under both of its names must have one value', async t => {
	const withNorm = value => saveOf(t, {...sparse, [`${layer}pre_mlp_layernorm.weight`]: [[1], [value]]});
	await t.notThrowsAsync(convert(withNorm(5), mixtral));
	await t.throwsAsync(convert(withNorm(6), mixtral), {message: /two names for one weight, but their values differ/});
});

test('a setting that changes the arithmetic is refused by name, even with a config', async t => {
	const settings = {
		layernorm_zero_centered_gamma: true,
		activation_func: {_target_: 'torch.nn.functional.gelu'},
		position_embedding_type: 'yarn',
		rotary_percent: 0.5,
		seq_len_interpolation_factor: 2,
		no_rope_freq: [0],
		qk_l2_norm: true,
		softmax_type: 'off-by-one',
		attn_logit_softcapping: 50,
		attention_output_gate: true,
		use_mup: true,
		glu_linear_offset: 1,
		moe_router_score_function: 'sigmoid',
		moe_router_topk_scaling_factor: 2.5,
		moe_router_num_groups: 2,
		moe_router_load_balancing_type: ['aux_loss', 'sinkhorn'],
		moe_mlp_glu_interleave_size: 32,
	};
	await Promise.all(Object.entries(settings).map(async ([setting, value]) => {
		const save = saveOf(t, sparse, runConfig({...experts, [setting]: value}));
		await t.throwsAsync(convert(save, mixtral), {code: 'unsupported-setting', message: new RegExp(setting)});
	}));
});

test('a config that disagrees with the recorded settings is refused, though every shape fits', async t => {
	const save = saveOf(t, sparse, runConfig(experts));
	const wrong = {
		rms_norm_eps: {rms_norm_eps: 1e-5},
		rope_parameters: {rope_scaling: {type: 'linear', factor: 2}},
		num_experts_per_tok: {num_experts_per_tok: 1},
		num_attention_heads: {num_attention_heads: 4, num_key_value_heads: 2, head_dim: 2},
		sliding_window: {sliding_window: 8},
	};
	await Promise.all(Object.entries(wrong).map(async ([setting, changes]) => {
		const error = await t.throwsAsync(convert(save, {...mixtral, ...changes}), {code: 'config-mismatch'});
		t.is(error.fields.setting, setting);
	}));
	await t.notThrowsAsync(convert(save, {...mixtral, sliding_window: 16}), 'a window as long as the context');
});

test('a config that disagrees with the weights is refused', async t => {
	const save = saveOf(t, dense);
	const refuses = async (changes, message) => t.throwsAsync(convert(save, {...llama, ...changes}), {message});
	await refuses({vocab_size: 5}, /word_embeddings.weight is \[4, 1], but config.json calls for \[5, 1]/);
	await refuses({num_key_value_heads: 2}, /linear_qkv.weight is \[16, 1], but config.json calls for \[24, 1]/);
	await refuses({tie_word_embeddings: false}, /calls for lm_head.weight.* set tie_word_embeddings to true/);
	await refuses({model_type: 'qwen3'}, /calls for model.layers.0.self_attn.q_norm.weight/);
	await refuses({num_hidden_layers: 2}, /calls for model.layers.1/);
	await refuses({model_type: 'gemma2'}, /is for gemma2/);
	await refuses({hidden_size: undefined}, /has no hidden_size/);
	await t.throwsAsync(convert(real.save, {...real.values, num_hidden_layers: 1}), {message: /num_hidden_layers 1/});
});

test('a weight that no rule consumes is refused, and a known variant is named', async t => {
	const save = saveOf(t, dense);
	const {weights} = openCheckpoint(save);
	const extras = {
		[`${layer}mlp.scale`]: /has decoder.layers.0.mlp.scale, for which config.json has no place/,
		'output_layer.weight': /has output_layer.weight, for which/,
		[`${layer}mlp.shared_experts.gate_weight`]: /shared experts/,
		[`${layer}mlp.router.expert_bias`]: /a router bias/,
		[`${layer}mlp.linear_fc1.weight_w`]: /singleton_local_shards/,
		[`${layer}self_attention.linear_kv_down_proj.weight`]: /multi-latent attention/,
		[`${layer}mlp.linear_fc1.layer_norm_bias`]: /LayerNorm/,
		'embedding.position_embeddings.weight': /learned positions/,
	};
	await Promise.all(Object.entries(extras).map(async ([name, message]) =>
		t.throwsAsync(convert(save, llama, {tensors: [...weights, blank(name, 3, 1)]}), {message})));
});

test('what is left out or taken on trust gets a warning', async t => {
	const withMtp = await convert(saveOf(t, {...dense, 'mtp.layers.0.enorm.weight': [[1]]}), llama);
	t.regex(withMtp.warnings[0], /multi-token prediction \(mtp.layers.0.enorm.weight\)/);
	t.regex(withMtp.warnings[1], /neither args nor run_config.yaml/);

	const cut = await convert(saveOf(t, dense, runConfig()), {...llama, vocab_size: 2});
	t.regex(cut.warnings[0], /vocab_size 2, but the model was trained with at least 3 tokens/);
});

test('a config is derived only from settings that say enough', async t => {
	const derive = async (tensors, files) => convert(saveOf(t, tensors, files), undefined, {deriveConfig: true});
	await t.throwsAsync(derive(dense), {code: 'config-needed', message: /neither args nor run_config.yaml/});
	await t.throwsAsync(derive(dense, runConfig({rotary_base: undefined})), {message: /not record rope_parameters/});
	await t.throwsAsync(derive(dense, runConfig({window_size: [3, 0]})), {message: /window_size \[3,0]/});
	const preSoftmax = runConfig({...experts, moe_router_pre_softmax: true});
	await t.throwsAsync(derive(sparse, preSoftmax), {message: /moe_router_pre_softmax/});
	await t.throwsAsync(derive(dense, {'run_config.yaml': 'model: [1'}), {message: /is not valid YAML/});
});

test('a derived config has the scaling of early Megatron-Bridge', async t => {
	const scaling = {scale_factor: 32, low_freq_factor: 1, high_freq_factor: 4, old_context_len: 8192};
	const {config} = await convert(saveOf(t, dense, runConfig(scaling)), undefined, {deriveConfig: true});
	t.like(config.values.rope_parameters, {rope_type: 'llama3', factor: 32, original_max_position_embeddings: 8192});
});

test('an import refuses what Megatron has no flag for', t => {
	const {weights} = openCheckpoint(real.model);
	const refuses = (changes, message) =>
		t.throws(() => toMegatron(weights, configOf({...real.values, ...changes})), {message});
	refuses({rope_parameters: {rope_type: 'yarn', factor: 4}}, /rope_parameters .*yarn/);
	refuses({use_sliding_window: true, sliding_window: 4}, /use_sliding_window/);
	refuses({hidden_act: 'gelu'}, /hidden_act "gelu"/);
	refuses({model_type: 'llama'}, /has model.layers.0.self_attn.\w_proj.bias/);
});

test('saves with different padding are cut to the shortest', t => {
	const modelOf = rows => ({tensors: [blank('output_layer.weight', rows, 2), blank('other', 48, 2)], warnings: []});
	const models = withCommonVocabulary([modelOf(40), modelOf(48)]);
	t.regex(models[1].warnings[0], /rows past 40 are taken for padding/);
	const shapes = models.map(({tensors}) => tensors.map(({shape}) => shape[0]));
	t.deepEqual(shapes, [[40, 48], [40, 48]]);
});
