import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {countingUp, exported, familyFixture, modelDirectory, planned, renamed, stateDict} from '../helpers/models.js';
import {readModel} from '../helpers/safetensors.js';
import {fixture} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

const llama = familyFixture('LlamaForCausalLM');
const deepseek = familyFixture('DeepseekV3ForCausalLM');
const without = (tensors, pattern) =>
	Object.fromEntries(Object.entries(tensors).filter(([name]) => !pattern.test(name)));
const llamaWith = (t, config, files) => modelDirectory(t, llama.tensors, {...llama.config, ...config}, files);
const jsonIn = (directory, name) => JSON.parse(fs.readFileSync(path.join(directory, name)));

function tokenizer(tokens, specials) {
	const added = Object.entries(tokens).map(([content, id]) => ({id, content}));
	return {
		'tokenizer.json': JSON.stringify({added_tokens: added, model: {vocab: {}}}, undefined, 2),
		'tokenizer_config.json': JSON.stringify(specials),
	};
}

const mismatches = [
	[{hidden_size: 64}, 'config-mismatch', /is \[96, 32], but config\.json has hidden_size 64/],
	[{intermediate_size: 16}, 'config-mismatch', /down_proj\.weight is \[32, 48], but .* intermediate_size 16/],
	[{num_hidden_layers: 2}, 'config-mismatch', /4 layers .* num_hidden_layers 2/],
	[{num_hidden_layers: 5}, 'missing-weight', /lack layer 4\. If the model was pruned, set num_hidden_layers to 4/],
	[
		{num_key_value_heads: 1},
		'config-mismatch',
		/k_proj\.weight is \[32, 32], but .* num_key_value_heads 1 and head_dim 8/,
	],
	[{model_type: 'gpt2', architectures: ['GPT2Model']}, 'config-mismatch', /GPT2Model has no place for most/],
	[{model_type: 'qwen3', architectures: ['Qwen3ForCausalLM']}, 'missing-weight', /q_norm\.weight/],
];

for (const [changes, code, message] of mismatches) {
	test(`a config with ${JSON.stringify(changes)} is refused, unless that is allowed`, async t => {
		const source = stateDict(t, llama.tensors, {...llama.config, ...changes});
		await t.throwsAsync(planned(t, source), {code, message});
		const advice = new RegExp(`{allow: '${code}'}`);
		await t.throwsAsync(planned(t, source, {allow: ['non-finite']}), {code, message: advice});
		const {warnings} = await planned(t, source, {allow: [code]});
		t.regex(warnings.join('\n'), message);
	});
}

test('every writer refuses a model that lacks a weight', async t => {
	const source = modelDirectory(t, without(llama.tensors, /1\.mlp\.up_proj/), llama.config);
	const refusals = [{}, {raw: true}, {to: 'dcp'}, {to: 'torch'}, {destination: 'one.safetensors'}]
		.map(async options => t.throwsAsync(planned(t, source, options), {code: 'missing-weight'}));
	const errors = await Promise.all(refusals);
	t.is(errors[0].fields.tensor, 'model.layers.1.mlp.up_proj.weight');
});

test('a bias that the config would not load is refused, and one that it asks for is not', async t => {
	const tensors = {...llama.tensors, 'model.layers.0.self_attn.q_proj.bias': countingUp([32])};
	await t.throwsAsync(planned(t, stateDict(t, tensors, llama.config)), {code: 'unexpected-weight'});
	await t.notThrowsAsync(planned(t, stateDict(t, tensors, {...llama.config, attention_bias: true})));
});

test('custom code and unknown families are not refused', async t => {
	const tensors = without(llama.tensors, /up_proj/);
	const configs = [{auto_map: {AutoModelForCausalLM: 'own.Llama'}}, {model_type: 'new', architectures: ['New']}];
	const sources = configs.map(config => stateDict(t, tensors, {...llama.config, ...config}));
	await t.notThrowsAsync(Promise.all(sources.map(async source => planned(t, source))));
});

for (const written of ['FSDPLlamaForCausalLM', 'OptimizedModule', 'LlamaModel']) {
	test(`architectures becomes the class of the weights, from ${written}`, async t => {
		const {textOf, warnings, details} = await planned(t, llamaWith(t, {architectures: [written]}));
		t.deepEqual(JSON.parse(textOf('config.json')).architectures, ['LlamaForCausalLM']);
		t.deepEqual([warnings, details.repairs.length], [[], 1]);
	});
}

test('a body saved without its head is a model of the bare class, and a spare head changes no class', async t => {
	const body = renamed(without(llama.tensors, /^lm_head/), name => name.replace('model.', ''));
	const {textOf} = await planned(t, stateDict(t, body, llama.config));
	t.deepEqual(JSON.parse(textOf('config.json')).architectures, ['LlamaModel']);

	const bert = familyFixture('BertForMaskedLM');
	const withSpareHead = {...bert.tensors, 'cls.seq_relationship.weight': countingUp([2, 32])};
	const {details, warnings} = await planned(t, stateDict(t, withSpareHead, bert.config));
	t.deepEqual([details.repairs, warnings], [[], []]);
});

test('a quantization_config goes from plain weights, and quantised weights need the right one', async t => {
	const plain = llamaWith(t, {quantization_config: {quant_method: 'gptq'}}, {'quantize_config.json': '{}'});
	const {textOf, files} = await planned(t, plain);
	t.deepEqual(JSON.parse(textOf('config.json')), {...llama.config, dtype: 'float32'});
	t.deepEqual(files, ['config.json', 'model.safetensors']);

	const name = 'model.layers.0.mlp.up_proj.weight';
	const eightBits = {dtype: 'F8_E4M3', shape: [48, 32], data: new Uint8Array(48 * 32)};
	const tensors = {...llama.tensors, [name]: eightBits, [`${name}_scale_inv`]: countingUp([1, 1])};
	const configFor = method => ({...llama.config, quantization_config: method && {quant_method: method}});
	const exportWith = async method => planned(t, modelDirectory(t, tensors, configFor(method)));
	await t.throwsAsync(exportWith(undefined), {code: 'quantisation-mismatch'});
	await t.throwsAsync(exportWith('awq'), {code: 'quantisation-mismatch'});
	await t.notThrowsAsync(exportWith('fp8'));
});

test('layers for multi-token prediction come from the base, or are no longer promised', async t => {
	const name = `model.layers.${deepseek.config.num_hidden_layers}.eh_proj.weight`;
	const source = stateDict(t, deepseek.tensors, deepseek.config);
	const alone = await exported(t, source);
	t.is(jsonIn(alone.out, 'config.json').num_nextn_predict_layers, 0);

	const layer = countingUp([32, 64], 7);
	const base = modelDirectory(t, {...readModel(alone.out), [name]: layer}, deepseek.config);
	const {out, warnings} = await exported(t, source, {config: base});
	t.deepEqual(Buffer.from(readModel(out)[name].data), layer.data);
	t.deepEqual([jsonIn(out, 'config.json').num_nextn_predict_layers, warnings], [1, []]);
});

const wholeTokenizer = tokenizer({'</s>': 2}, {eos_token: '</s>'})['tokenizer.json'];
const damagedTokenizers = {
	'cut short': {'tokenizer.json': wholeTokenizer.slice(0, -5)},
	'large and cut after a brace': {'tokenizer.json': `{\n  "a": "${'x'.repeat(3e6)}",\n  "b": {}`},
	'a Git LFS pointer': {'tokenizer.model': 'version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n'},
};

for (const [state, files] of Object.entries(damagedTokenizers)) {
	test(`a tokenizer that is ${state} is refused`, async t => {
		await t.throwsAsync(planned(t, llamaWith(t, {}, files)), {code: 'damaged-tokenizer'});
	});
}

test('the stop and pad tokens are aligned as the Trainer aligns them, and only once', async t => {
	const files = {
		...tokenizer({'<|im_end|>': 7, '<pad>': 8}, {eos_token: {content: '<|im_end|>'}, pad_token: '<pad>'}),
		'generation_config.json': '{"eos_token_id": 2, "temperature": 1.0}',
	};
	const {out, warnings} = await exported(t, llamaWith(t, {eos_token_id: 2}, files));
	t.like(jsonIn(out, 'config.json'), {eos_token_id: 7, pad_token_id: 8});
	t.deepEqual(jsonIn(out, 'generation_config.json'), {eos_token_id: [7, 2], pad_token_id: 8, temperature: 1});
	t.deepEqual(warnings, []);
	const again = await planned(t, out);
	t.deepEqual(again.details.repairs, []);
});

test('an end token beyond the embedding is refused', async t => {
	const source = llamaWith(t, {}, tokenizer({'<|im_end|>': 96}, {eos_token: '<|im_end|>'}));
	await t.throwsAsync(planned(t, source), {code: 'unreachable-end-token'});
	await t.throwsAsync(planned(t, llamaWith(t, {eos_token_id: 96})), {code: 'unreachable-end-token'});
});

test('generation stops where the chat template ends a turn', async t => {
	const stopsWith = async text => {
		const files = tokenizer({'</s>': 2, '<|im_end|>': 7, '<|end|>': 8}, {eos_token: '</s>', chat_template: text});
		const {out} = await exported(t, llamaWith(t, {}, {...files, 'generation_config.json': '{"eos_token_id": 2}'}));
		return jsonIn(out, 'generation_config.json').eos_token_id;
	};

	t.deepEqual(await stopsWith('{{ content }}<|im_end|>'), [2, 7]);
	t.is(await stopsWith('{{ question }}<|im_end|>{{ answer + eos_token }}'), 2);
	t.is(await stopsWith('{{ thought }}<|end|>'), 2);
});

test('tokens that training added need rows, and rows that it added need tokens', async t => {
	const baseWith = tokens => llamaWith(t, {}, tokenizer({'</s>': 2, ...tokens}, {}));
	const withTool = llamaWith(t, {}, tokenizer({'</s>': 2, '<tool>': 96}, {}));
	await t.throwsAsync(planned(t, withTool, {config: baseWith({})}), {code: 'missing-weight', message: /<tool>/});
	await t.notThrowsAsync(planned(t, withTool, {config: baseWith({'<tool>': 96})}));

	const rows = countingUp([97, 32]);
	const tensors = {...llama.tensors, 'model.embed_tokens.weight': rows, 'lm_head.weight': rows};
	const grown = stateDict(t, tensors, llama.config);
	await t.throwsAsync(planned(t, grown, {config: baseWith({})}), {code: 'config-mismatch', message: /96 to 97/});
	await t.notThrowsAsync(planned(t, grown, {config: baseWith({'<tool>': 96})}));
});

test('the labels follow a classifier\'s head, unless they were saved with it', async t => {
	const tensors = {...without(llama.tensors, /^lm_head/), 'score.weight': countingUp([3, 32])};
	const unlabelled = {...llama.config, architectures: ['LlamaForSequenceClassification'], id2label: undefined};
	const {textOf} = await planned(t, stateDict(t, tensors, unlabelled));
	t.deepEqual(JSON.parse(textOf('config.json')).id2label, {0: 'LABEL_0', 1: 'LABEL_1', 2: 'LABEL_2'});

	const saved = {...unlabelled, id2label: {0: 'no', 1: 'yes'}};
	await t.throwsAsync(planned(t, stateDict(t, tensors, saved)), {code: 'config-mismatch'});
});

test('a base supplies what the save lacks, and replaces nothing that was trained', async t => {
	const trained = tokenizer({'<|im_end|>': 7}, {eos_token: '<|im_end|>', chat_template: 'trained'});
	const source = llamaWith(t, {eos_token_id: [7, 9], max_position_embeddings: 999}, trained);
	const base = llamaWith(t, {eos_token_id: 2}, {
		...tokenizer({'</s>': 2}, {eos_token: '</s>'}),
		'chat_template.jinja': 'base',
		'special_tokens_map.json': '{"eos_token": "</s>"}',
		'generation_config.json': '{"eos_token_id": 2, "top_k": 20}',
		'preprocessor_config.json': '{}',
	});
	const {out} = await exported(t, source, {config: base});
	t.deepEqual(fs.readdirSync(out), [
		'config.json',
		'generation_config.json',
		'model.safetensors',
		'preprocessor_config.json',
		...Object.keys(trained),
	]);
	t.is(jsonIn(out, 'tokenizer_config.json').chat_template, 'trained');
	t.like(jsonIn(out, 'config.json'), {eos_token_id: [7, 9], max_position_embeddings: 999});
	t.deepEqual(jsonIn(out, 'generation_config.json'), {eos_token_id: [7, 9, 2], top_k: 20});

	const {textOf} = await planned(t, source, {config: path.join(base, 'config.json')});
	t.like(JSON.parse(textOf('config.json')), {
		eos_token_id: [7, 9],
		max_position_embeddings: llama.config.max_position_embeddings,
	});
});

test('copies of the weights for other runtimes are left out', async t => {
	const stale = {'openvino/openvino_model.bin': 'old', 'openvino/openvino_model.xml': '', 'onnx/config.json': '{}'};
	const {files} = await planned(t, llamaWith(t, {}, stale));
	t.deepEqual(files, ['config.json', 'model.safetensors']);
});

test('a link to a file elsewhere is followed only for a file with a role, or into the Hugging Face cache', async t => {
	const elsewhere = makeTree(t, {token: 'private', 'vocab.txt': 'a', 'models--a--b/blobs/0a': 'licence'});
	const source = llamaWith(t, {}, {'notes.txt': 'ours'});
	const links = {'secret.txt': 'token', 'vocab.txt': 'vocab.txt', LICENSE: 'models--a--b/blobs/0a'};
	for (const [name, target] of Object.entries(links)) {
		fs.symlinkSync(path.join(elsewhere, target), path.join(source, name));
	}

	fs.symlinkSync('notes.txt', path.join(source, 'same.txt'));
	const {files, warnings} = await planned(t, source);
	t.deepEqual(files, [
		'.ckptop-carried.json',
		'LICENSE',
		'config.json',
		'model.safetensors',
		'notes.txt',
		'same.txt',
		'vocab.txt',
	]);
	t.deepEqual(warnings.map(warning => warning.split(',')[0]), ['Left out secret.txt']);
});

test('verify fails a save only for what would keep the trainer from resuming', async t => {
	const verdictOn = async (tensors, config, code) =>
		ckptopJson(['verify', modelDirectory(t, tensors, {...llama.config, ...config})], {code});
	const name = 'model.layers.1.mlp.up_proj.weight';
	const lacking = without(llama.tensors, new RegExp(name));
	t.like(await verdictOn(lacking, {}, 1), {status: 'incomplete', problems: [{tensor: name}]});
	const misshapen = {...llama.tensors, [name]: countingUp([47, 32])};
	t.like(await verdictOn(misshapen, {}, 1), {status: 'corrupt', problems: [{tensor: name}]});

	const repairable = {
		architectures: ['FSDPLlamaForCausalLM'],
		vocab_size: 90,
		quantization_config: {quant_method: 'fp8'},
	};
	const repaired = await verdictOn(llama.tensors, repairable, 0);
	t.deepEqual([repaired.status, repaired.warnings], ['ok', []]);
	const {warnings} = await verdictOn(llama.tensors, {intermediate_size: 16}, 0);
	t.regex(warnings[0], /intermediate_size 16/);
});

test('export takes the latest save of a run', async t => {
	const {source} = fixture('hf-trainer');
	const words = ['export', path.dirname(source), path.join(makeTree(t), 'out'), '--dry-run'];
	t.like(await ckptopJson([...words, '--latest']), {src: source});
	t.like(await ckptopJson([...words, '--latest', '--best'], {code: 2}), {code: 'usage'});
});
