import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {stringify} from 'yaml';
import {digested, saveArchive} from '../helpers/engine.js';
import {assertValues, blank, configOf, convert, nativeFixture, saveOf, weightsOf} from '../helpers/native.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {Float, dict} from '#source/formats/codecs/pickle/values.js';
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

test('without a config, one is derived', async t => {
	const model = await convert(real.save);
	t.deepEqual(await digested(model.tensors), real.weights);
	t.like(model.config.values, {model_type: 'qwen2', vocab_size: 37});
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
function runConfig(changes, tokenizer) {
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
	return {'run_config.yaml': stringify({model, tokenizer})};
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
});

test('a config that would cut off trained rows is refused, unless that is allowed', async t => {
	const cut = async options => convert(saveOf(t, dense, runConfig()), {...llama, vocab_size: 2}, options);
	const message = /vocab_size 2, but the model was trained with at least 3 tokens/;
	await t.throwsAsync(cut(), {code: 'config-mismatch', message});
	const {warnings} = await cut({allow: ['config-mismatch']});
	t.regex(warnings[0], message);
});

test('token dropping is refused, unless that is allowed', async t => {
	const save = saveOf(t, sparse, runConfig({...experts, moe_expert_capacity_factor: 1}));
	await t.throwsAsync(convert(save, mixtral), {code: 'token-dropping'});
	const {warnings} = await convert(save, mixtral, {allow: ['token-dropping']});
	t.regex(warnings[0], /moe_expert_capacity_factor 1/);
});

const tokenizerFiles = {
	'tokenizer.json': JSON.stringify({added_tokens: [{id: 2, content: 'end'}], model: {vocab: {a: 0, b: 1}}}),
	'tokenizer_config.json': '{"eos_token": "end"}',
};

/** A save of 4 rows by a Hugging Face tokenizer, which has 3 tokens. */
function saveWithTokenizer(t, flag) {
	const tokenizer = {tokenizer_type: 'HuggingFaceTokenizer', vocab_size: flag};
	const save = saveOf(t, dense, runConfig({vocab_size: null}, tokenizer));
	writeTree(path.join(save, 'tokenizer'), tokenizerFiles);
	const files = Object.keys(tokenizerFiles)
		.map(name => ({name: `tokenizer/${name}`, path: path.join(save, 'tokenizer', name)}));
	return {save, files};
}

test('the vocabulary is the tokenizer\'s, whatever the flag says, and all rows stay if that was not saved', async t => {
	const sizes = await Promise.all([null, 2, 4, 9].map(async flag => {
		const {save, files} = saveWithTokenizer(t, flag);
		const models = [await convert(save, undefined, {files}), await convert(save)];
		return models.map(({config}) => config.values.vocab_size);
	}));
	t.deepEqual(sizes, [[3, 4], [3, 4], [4, 4], [3, 4]]);
});

test('the saved tokenizer wins over a config\'s, and rows that the run never had are not promised', async t => {
	const {save, files} = saveWithTokenizer(t, null);
	const ofConfig = {name: 'tokenizer.json', text: '{}'};
	const model = await convert(save, {...llama, vocab_size: 8}, {files: [...files, ofConfig]});
	t.is(model.config.values.vocab_size, 4);
	const carried = model.files.map(file => [file.name, fs.readFileSync(file.path, 'utf8')]);
	t.deepEqual(Object.fromEntries(carried), tokenizerFiles);
	await t.throwsAsync(convert(save, {...llama, vocab_size: 2}, {files}), {code: 'config-mismatch'});
});

test('a derived config stops at the saved tokenizer\'s end token', async t => {
	const {save, files} = saveWithTokenizer(t, null);
	const {config, warnings} = await convert(save, undefined, {files});
	t.like(config.values, {eos_token_id: 2, bos_token_id: null});
	t.deepEqual(warnings, []);
});

/** A save that has only `args`, as up to 0.19. */
async function saveWithArguments(t, changes) {
	const save = saveOf(t, dense);
	const args = {
		num_layers: 1,
		hidden_size: 1,
		ffn_hidden_size: 2,
		num_attention_heads: 2,
		num_query_groups: 1,
		kv_channels: 4,
		norm_epsilon: new Float(1e-6),
		max_position_embeddings: 16,
		untie_embeddings_and_output_weights: false,
		rotary_base: 10_000,
		tokenizer_type: 'NullTokenizer',
		vocab_size: 2,
		...changes,
	};
	await saveArchive(path.join(save, 'common.pt'), dict({args: dict(args)}));
	return save;
}

test('the NullTokenizer of 0.17 and earlier has one more token than the flag says', async t => {
	const old = await convert(await saveWithArguments(t));
	const recent = await convert(await saveWithArguments(t, {null_tokenizer_eod_id: null}));
	t.deepEqual([old, recent].map(({config}) => config.values.vocab_size), [3, 2]);
});

test('the RoPE factor is 8 in the releases that ignore the flag', async t => {
	const flags = {use_rope_scaling: true, rope_scaling_factor: 32};
	const old = await saveWithArguments(t, flags);
	const {config, warnings} = await convert(old);
	t.is(config.values.rope_parameters.factor, 8);
	t.regex(warnings[0], /--rope-scaling-factor 32/);
	const asked = {...llama, rope_parameters: {...config.values.rope_parameters, factor: 32}};
	await t.throwsAsync(convert(old, asked), {code: 'config-mismatch', message: /ignores that flag/});

	const recent = await convert(await saveWithArguments(t, {...flags, moe_num_hash_layers: 0}));
	t.is(recent.config.values.rope_parameters.factor, 32);
});

test('the flags keep every row and add no dropout, and one normalised expert has no flags', async t => {
	const {flags} = toMegatron(openCheckpoint(real.model).weights, configOf(real.values));
	t.regex(flags.join(' '), /--padded-vocab-size 40 .*--attention-dropout 0 --hidden-dropout 0/);
	const {tensors} = await convert(saveOf(t, sparse), mixtral);
	t.throws(() => toMegatron(tensors, configOf({...mixtral, num_experts_per_tok: 1})), {code: 'unsupported-setting'});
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
