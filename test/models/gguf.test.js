// Each family and each quantiser is held to the real llama.cpp in test/interop/test_gguf.py.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {
	added, byteLevelTokenizer, llamaTensors, modelFiles, readGguf, rows, tinyModel, waves,
} from '../helpers/gguf.js';
import {f32, valuesOf} from '../helpers/safetensors.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {ggufOutput, u32} from '#source/formats/gguf/write.js';
import {countTokens, tokensById} from '#source/models/fit/tokenizer.js';
import {ggufFamilyOf} from '#source/models/gguf/families.js';
import {hyperparametersOf} from '#source/models/gguf/hyperparameters.js';
import {readModelSettings} from '#source/models/gguf/settings.js';

async function exported(t, changes, ...flags) {
	const {source, out} = tinyModel(t, changes);
	const result = await ckptopJson(['export', source, out, ...flags]);
	return {...readGguf(out), result, source, out};
}

async function refusal(t, changes, ...flags) {
	const {source, out} = tinyModel(t, changes);
	const error = await ckptopJson(['export', source, out, ...flags], {code: 1});
	t.deepEqual(fs.readdirSync(path.dirname(out)), []);
	return error;
}

const floatsOf = ({data}, count) => valuesOf({data: data.subarray(0, count * 4)});
const withModel = changes => ({tokenizer: {model: {...byteLevelTokenizer.model, ...changes}}});
const withAdded = (...tokens) => ({added_tokens: [...byteLevelTokenizer.added_tokens, ...tokens]});
const embeddingOf = values =>
	({'model.embed_tokens.weight': f32([rows, 32], Array.from({length: rows * 32}, (_, index) => values[index] ?? 0))});

test('a destination that ends in .gguf is one file, with the rows of each head interleaved', async t => {
	const {metadata, tensors, result, out} = await exported(t);
	t.like(metadata, {
		'general.architecture': 'llama',
		'general.file_type': 0,
		'llama.context_length': 2048,
		'llama.attention.key_length': 8,
		'tokenizer.ggml.pre': 'gpt-2',
		'tokenizer.ggml.merges': ['a b', 'ab c'],
		'tokenizer.ggml.token_type': [1, 1, 1, 1, 1, 1, 3, 4, 5, 5, 5, 5],
		'tokenizer.ggml.eos_token_id': 6,
		'tokenizer.ggml.add_bos_token': false,
	});
	t.deepEqual(metadata['tokenizer.ggml.tokens'].slice(5, 9), ['constructor', '<end>', '<think>', '[PAD8]']);
	t.false('output.weight' in tensors);

	const keys = tensors['blk.0.attn_k.weight'];
	const order = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15];
	t.deepEqual(keys.shape, [32, 16]);
	t.deepEqual(floatsOf(keys, 512), order.flatMap(row => valuesOf(waves([32], row * 32))));
	t.like(result, {to: 'gguf', tensors: 11, warnings: []});
	t.true(result.load_commands.every(command => command.includes(out)));
});

test('a dtype rounds the matrices, and not the norms', async t => {
	const {metadata, tensors} = await exported(t, {}, '--dtype', 'bfloat16');
	t.is(metadata['general.file_type'], 32);
	t.is(tensors['token_embd.weight'].type, 30);
	t.deepEqual(floatsOf(tensors['output_norm.weight'], 32), valuesOf(waves([32])));
});

test('Q8_0 rounds halves away from zero', async t => {
	const changes = {tensors: embeddingOf([127, 0.5, -2.5, 0.499_999_97, 3.5])};
	const {tensors} = await exported(t, changes, '--quantize', 'q8_0');
	const {type, data} = tensors['token_embd.weight'];
	t.is(type, 8);
	t.is(data.readUInt16LE(), 0x3C_00);
	t.deepEqual(valuesOf({data: data.subarray(2, 8)}, Int8Array), [127, 1, -3, 0, 4, 0]);
});

test('an average is written as its own export would be', async t => {
	const [first, second] = [0, 1].map(phase => tinyModel(t, {tensors: llamaTensors(phase)}));
	const inputs = [first.source, second.source];
	const between = path.join(makeTree(t), 'mean');
	await ckptopJson(['average', ...inputs, '--output', first.out, '--quantize', 'q4_0']);
	await ckptopJson(['average', ...inputs, '--output', between]);
	await ckptopJson(['export', between, second.out, '--quantize', 'q4_0']);
	t.deepEqual(fs.readFileSync(first.out), fs.readFileSync(second.out));
});

for (const [kind, value, flags] of [
	['a NaN', Number.NaN, []],
	['a NaN that is to be quantised', Number.NaN, ['--quantize', 'q4_k_m']],
	['an Inf that is to be quantised', Infinity, ['--quantize', 'q8_0']],
	['a value whose scale overflows', 1e9, ['--quantize', 'q8_0']],
]) {
	test(`${kind} is refused`, async t => {
		const error = await refusal(t, {tensors: embeddingOf([1, value])}, ...flags);
		t.like(error, {code: 'non-finite', tensor: 'model.embed_tokens.weight'});
	});
}

const metaspace = {type: 'Metaspace', replacement: '▁', prepend_scheme: 'first', split: false};
const framed = (...names) => ({
	type: 'TemplateProcessing',
	single: names.map(id => id === 'A' ? {Sequence: {id}} : {SpecialToken: {id}}),
	special_tokens: Object.fromEntries(names.map(id => [id, {tokens: [id]}])),
});

for (const [kind, code, changes] of [
	['an unknown family', 'unsupported-family', {config: {model_type: 'wren', architectures: undefined}}],
	['another activation', 'unsupported-setting', {config: {hidden_act: 'gelu'}}],
	['a lacking head', 'missing-weight', {config: {tie_word_embeddings: false}}],
	['a classifier', 'unsupported-tensor', {tensors: {'score.weight': waves([2, 32])}}],
	['no tokenizer', 'tokenizer-needed', {files: {'tokenizer.json': undefined}}],
	['a tokenizer that is cut short', 'damaged-tokenizer', {files: {'tokenizer.json': '{"model": {'}}],
	['an unknown pre-tokenizer', 'unsupported-tokenizer', {tokenizer: {pre_tokenizer: {type: 'Whitespace'}}}],
	['a known one that ignores merges', 'unsupported-tokenizer', withModel({ignore_merges: true})],
	['a normalizer', 'unsupported-tokenizer', {tokenizer: {normalizer: {type: 'Lowercase'}}}],
	['a unigram model', 'unsupported-tokenizer', withModel({type: 'Unigram', vocab: [['a', 0]]})],
	['two tokens before each text', 'unsupported-tokenizer', {tokenizer: {post_processor: framed('a', 'b', 'A')}}],
	['a token with two ids', 'unsupported-tokenizer', {tokenizer: withAdded(added(8, 'ab'))}],
	['an ordinary token without a row', 'token-beyond-embedding', withModel({vocab: {a: 0, b: rows}})],
	['an added word without a row', 'token-beyond-embedding', {tokenizer: withAdded(added(rows, 'word', false))}],
	['a token of the chat template without a row', 'token-beyond-embedding', {
		tokenizer: withAdded(added(rows, '<user>')), files: {'chat_template.jinja': '<user>{{ text }}'},
	}],
	['more stop tokens than GGUF names', 'unreachable-end-token', {config: {eos_token_id: [6, 1, 2, 3]}}],
]) {
	test(`${kind} is refused`, async t => {
		t.like(await refusal(t, changes), {code});
	});
}

function hyperparameters(family, settings) {
	const sizes = {hidden_size: 32, intermediate_size: 32, num_hidden_layers: 6, num_attention_heads: 4};
	const config = {family, values: {...sizes, num_key_value_heads: 2, ...settings}};
	const entry = ggufFamilyOf(config);
	return hyperparametersOf(entry, readModelSettings(config, entry.defaults));
}

test('each setting that llama.cpp would run wrongly is refused by its name', t => {
	for (const [family, setting, value, others] of [
		['qwen3', 'attention_bias', true],
		['qwen3_moe', 'norm_topk_prob', undefined],
		['qwen3_moe', 'mlp_only_layers', [0], {norm_topk_prob: true}],
		['qwen2_moe', 'norm_topk_prob', true],
		['qwen2_moe', 'decoder_sparse_step', 2],
		['qwen2', 'head_dim', 16],
		['gemma2', 'tie_word_embeddings', false],
		['gemma2', 'hidden_activation', 'gelu'],
		['gemma2', 'final_logit_softcapping', null],
		['gemma2', 'query_pre_attn_scalar', 256, {num_hidden_layers: 46}],
		['gemma3_text', 'query_pre_attn_scalar', 8],
		['gemma3_text', 'sliding_window_pattern', 2],
		['gemma3_text', 'layer_types', Array.from({length: 6}, () => 'sliding_attention')],
		['smollm3', 'no_rope_layer_interval', 2],
		['llama', 'partial_rotary_factor', 0.5],
		['qwen2', 'rope_type', 'llama3', {rope_scaling: {rope_type: 'llama3'}}],
		['qwen2', 'beta_fast', 16, {rope_parameters: {rope_type: 'yarn', factor: 2, beta_fast: 16}}],
	]) {
		const settings = value === undefined ? {} : {[setting]: value, ...others};
		const error = t.throws(() => hyperparameters(family, settings), {code: 'unsupported-setting'});
		t.is(error.fields.setting, setting);
	}
});

test('only a sliding window that is in use, and shorter than the context, is warned of', t => {
	const warns = (family, settings) => hyperparameters(family, settings).warnings.length > 0;
	t.true(warns('mistral', {}));
	t.true(warns('qwen2', {use_sliding_window: true, max_window_layers: 2}));
	t.false(warns('qwen2', {use_sliding_window: true}));
	t.false(warns('qwen2', {max_window_layers: 2}));
	t.false(warns('phi3', {sliding_window: 4096}));
});

test('scores follow the merges wherever those are, and a token keeps a leading U+FEFF', async t => {
	const vocab = {'<0x0A>': 0, '\uFEFF': 1, a: 2, '\uFEFFa': 3, aa: 4, ['__proto__']: 5};
	const model = {type: 'BPE', byte_fallback: true, merges: ['a a', '\uFEFF a'], vocab};
	const steps = {pre_tokenizer: metaspace, post_processor: framed('a', 'A')};
	const tokenizer = {...withAdded(added(8, '▁▁', false)), ...steps, model};
	const {metadata} = await exported(t, {tokenizer});
	t.deepEqual(metadata['tokenizer.ggml.tokens'].slice(0, 9), [...Object.keys(vocab), '<end>', '<think>', '  ']);
	t.deepEqual(metadata['tokenizer.ggml.scores'].slice(2, 5), [-1e9, -1, -0]);
	t.is(metadata['tokenizer.ggml.token_type'][0], 6);
	t.like(metadata, {
		'tokenizer.ggml.model': 'llama',
		'tokenizer.ggml.add_space_prefix': true,
		'tokenizer.ggml.add_bos_token': true,
		'tokenizer.ggml.bos_token_id': 2,
	});
});

test('it holds every chat template and stop token, and no unused token that lacks a row', async t => {
	const template = '<image>{{ text }}<turn_over>\n';
	const rowless = [added(rows, '<image>'), added(rows + 1, '[PAD]')];
	const {metadata, result} = await exported(t, {
		tokenizer: withAdded(added(8, '<turn_over>'), added(9, '<call>'), ...rowless),
		files: {
			'tokenizer_config.json': {eos_token: '<end>', pad_token: '[PAD]'},
			'generation_config.json': {eos_token_id: [9, 6, 8]},
			'chat_template.jinja': template,
			'additional_chat_templates/tool-use.jinja': 'tools',
		},
	});
	t.like(metadata, {
		'tokenizer.chat_template': template,
		'tokenizer.chat_template.tool_use': 'tools',
		'tokenizer.chat_templates': ['tool_use'],
		'tokenizer.ggml.eos_token_id': 6,
		'tokenizer.ggml.eot_token_id': 8,
		'tokenizer.ggml.eom_token_id': 9,
		'tokenizer.ggml.padding_token_id': undefined,
	});
	t.is(metadata['tokenizer.ggml.tokens'].length, rows);
	t.true(result.remarks.some(line => line.includes('<image>')));
});

test('the commands give the context within which llama.cpp is exact', async t => {
	const {result} = await exported(t, {config: {model_type: 'mistral', architectures: undefined, sliding_window: 16}});
	t.regex(result.load_commands[0], / -c 16 /);
	t.regex(result.load_commands[1], /echo 'PARAMETER num_ctx 16' >> model.Modelfile/);

	const factors = {rope_type: 'longrope', short_factor: [1, 1, 1, 1], long_factor: [2, 2, 2, 2]};
	const long = {rope_scaling: factors, original_max_position_embeddings: 512, max_position_embeddings: 2048};
	t.like(hyperparameters('phi3', long), {exactContext: 512, warnings: []});
	t.is(hyperparameters('phi3', {...long, sliding_window: 256}).exactContext, 256);
	t.is(hyperparameters('llama', {}).exactContext, undefined);
});

test('a space that only the start of a text gets is left to the chat template', async t => {
	const written = async (template, scheme = 'first') => {
		const model = {...byteLevelTokenizer.model, byte_fallback: true};
		const tokenizer = {pre_tokenizer: {...metaspace, prepend_scheme: scheme}, model};
		const {metadata} = await exported(t, {tokenizer, files: {'chat_template.jinja': template}});
		return [metadata['tokenizer.ggml.add_space_prefix'], metadata['tokenizer.chat_template']];
	};

	await Promise.all(['{% if a %}\n<end>a', '{{ bos_token }}a', '{{- \'<\' + role + \'>\' }}'].map(async template => {
		t.deepEqual(await written(template), [false, template]);
	}));
	t.deepEqual(await written('{# a #}{{ "User: " }}<end>'), [false, '{{ \' \' }}{# a #}{{ "User: " }}<end>']);
	t.deepEqual(await written('User:', 'always'), [true, 'User:']);
});

test('tokens that llama.cpp treats otherwise are kept from that, or named', async t => {
	const tokens = [added(8, '<EOT>', false), added(9, '<PAD>', false), {...added(10, '[X]', false), lstrip: true}];
	const {metadata, result} = await exported(t, {tokenizer: withAdded(...tokens, added(11, '<|endoftext|>'))});
	const named = ['<EOT>', '<PAD>', '[X]', '<|endoftext|>'].filter(text => result.remarks.join(' ').includes(text));
	t.deepEqual(named, ['<EOT>', '[X]']);
	t.is(metadata['tokenizer.ggml.fim_pad_token_id'], 6);
});

test('a damaged GGUF file can be overwritten', async t => {
	const {source, out} = await exported(t);
	const whole = fs.readFileSync(out);
	await Promise.all(['', 'some text', whole.subarray(0, 200), whole.subarray(0, -1)].map(async content => {
		const file = path.join(makeTree(t, {'a.gguf': content}), 'a.gguf');
		await ckptopJson(['export', source, file, '--overwrite']);
		t.true(fs.readFileSync(file).equals(whole));
	}));
});

test('every file of a split model is verified', async t => {
	const part = (index, name = `weight${index}`) => {
		const metadata = {'split.no': u32(index), 'split.count': u32(3), 'split.tensors.count': u32(3)};
		const tensor = {name, type: 'F32', shape: [8], segments: [{kind: 'bytes', data: waves([8]).data}]};
		return Buffer.concat(ggufOutput('', metadata, [tensor]).segments.map(({data}) => data));
	};

	const verdictOn = async (second, code) => {
		const files = {'a-00001-of-00003.gguf': part(0), 'a-00003-of-00003.gguf': part(2)};
		const directory = makeTree(t, {...files, ...second && {'a-00002-of-00003.gguf': second}});
		return ckptopJson(['verify', path.join(directory, 'a-00001-of-00003.gguf')], {code});
	};

	t.like(await verdictOn(part(1), 0), {status: 'ok', warnings: []});
	t.like(await verdictOn(undefined, 1), {status: 'incomplete'});
	t.like(await verdictOn(part(1).subarray(0, -1), 1), {status: 'incomplete'});
	t.like(await verdictOn(part(1, 'weight0'), 1), {status: 'corrupt'});
});

test('the tokens of a unigram model are read in order, and those of a damaged file not at all', t => {
	const filesOf = text =>
		[{name: 'tokenizer.json', path: path.join(makeTree(t, {'tokenizer.json': text}), 'tokenizer.json')}];
	const text = JSON.stringify({added_tokens: [added(5, '<end>')], model: {vocab: [['b', -1], ['a', -2]]}});
	t.deepEqual([...tokensById(filesOf(text))], [[0, 'b'], [1, 'a'], [5, '<end>']]);
	t.is(countTokens(filesOf(text)), 6);
	t.is(countTokens(filesOf(text.slice(0, -2))), undefined);
});

test('options that do not suit GGUF are refused', async t => {
	const {source, out} = tinyModel(t);
	for (const [flags, code, status] of [
		[['--to', 'hf'], 'wrong-destination', 1],
		[['--dtype', 'float64'], 'usage', 2],
		[['--dtype', 'float16', '--quantize', 'q8_0'], 'usage', 2],
		[['--raw'], 'usage', 2],
	]) {
		// eslint-disable-next-line no-await-in-loop
		const {code: actual, stdout} = await ckptop(['export', source, out, ...flags, '--json']);
		t.deepEqual([actual, JSON.parse(stdout).code], [status, code]);
	}
});

test('inspect and verify read GGUF, and find what can be found without checksums', async t => {
	const {out, tensors} = await exported(t, {}, '--quantize', 'q4_0');
	t.like(await ckptopJson(['inspect', out, '--tensors']), {
		format: 'gguf',
		export_family: 'llama',
		dtypes: {F32: 3, Q4_0: 7, Q8_0: 1},
		metadata: {'llama.block_count': 1, 'tokenizer.ggml.tokens': {type: 'string', length: rows}},
		weights: {'blk.0.attn_k.weight': {dtype: 'Q4_0', shape: [16, 32]}},
	});
	t.like(await ckptopJson(['verify', out]), {status: 'ok', evidence: 'structure', warnings: [], unchecked: []});
	t.like(await ckptopJson(['export', out, `${out}-hf`], {code: 1}), {code: 'unsupported-format'});

	const bytes = fs.readFileSync(out);
	const changed = (at, ...values) => Buffer.from(bytes).fill(Buffer.from(values), at, at + values.length);
	const name = 'blk.0.ffn_down.weight';
	const offsetField = bytes.indexOf(name) + name.length + 24;
	const damaged = {
		incomplete: [bytes.subarray(0, -1), bytes.subarray(0, 200), ''],
		corrupt: [Buffer.concat([bytes, Buffer.alloc(32)]), changed(0, 0), changed(offsetField, 1)],
		'non-finite': [changed(tensors[name].offset + (31 * 18), 0, 0x7C), changed(tensors[name].offset, 1, 0x7E)],
	};
	await Promise.all(Object.entries(damaged).flatMap(([status, files]) => files.map(async content => {
		const file = path.join(makeTree(t, {'a.gguf': content}), 'a.gguf');
		t.like(await ckptopJson(['verify', file], {code: 1}), {status});
	})));
});

test('a watcher exports each save, and its average, as a file', async t => {
	const home = makeTree(t);
	for (const step of [1, 2]) {
		const files = {'trainer_state.json': {global_step: step}};
		writeTree(path.join(home, `run/checkpoint-${step}`), modelFiles({tensors: llamaTensors(step), files}));
	}

	const duties = ['--auto-export', 'models', '--auto-average', 'mean', '--average-last', 2];
	const words = ['watch', 'run', '--once', ...duties, '--quantize', 'q8_0'];
	t.like(await ckptop(words, {cwd: home}), {code: 2});
	t.like(await ckptop([...words, '--to', 'gguf'], {cwd: home}), {code: 0, stderr: ''});
	for (const name of ['models/checkpoint-1.gguf', 'models/checkpoint-2.gguf', 'mean/average.gguf']) {
		t.is(readGguf(path.join(home, name)).metadata['general.file_type'], 7);
	}
});
