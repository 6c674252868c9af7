import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {control, write} from '../helpers/engine.js';
import {decodeHalf, roundToHalf} from '../helpers/floats.js';
import {llamaConfig, llamaTensors, modelFiles, readGguf, waves} from '../helpers/gguf.js';
import {familyFixture, modelDirectory} from '../helpers/models.js';
import {runParts, savePlan} from '../helpers/parts.js';
import {bytesOf, f32, readModel, readSafetensors, safetensors, valuesOf} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {narrow} from '#source/core/views.js';
import {taskVectors} from '#source/engine/operations/merge/task-vectors.js';
import {writingPlan} from '#source/engine/plan.js';
import {safetensorsFile} from '#source/models/conversions/conversion.js';
import {layoutOf, valueFor} from '#source/models/conversions/merge/parameters.js';
import {Family} from '#source/models/transformers/family.js';
import {openCheckpoint} from '#source/saves/open.js';

const {fround} = Math;

function randomNumbers(length, seed) {
	let state = seed * 7919;
	return Array.from({length}, () => {
		state = (state * 48_271) % 2_147_483_647;
		return (state / 2_147_483_647) - 0.5;
	});
}

const bf16 = (shape, values) => {
	const singles = new Uint32Array(Float32Array.from(values, value => roundToHalf('BF16', value)).buffer);
	return {dtype: 'BF16', shape, data: bytesOf(Uint16Array.from(singles, bits => bits / (2 ** 16)))};
};

const numbersOf = tensor => tensor.dtype === 'F32'
	? valuesOf(tensor)
	: valuesOf(tensor, Uint16Array).map(bits => decodeHalf(tensor.dtype, bits));

/** A base and its fine-tunes, with a tensor of each shape. */
function fineTunes(t, shapes, {encode = f32} = {}) {
	const models = [0, 1, 2].map(model => Object.fromEntries(Object.entries(shapes).map(([name, shape]) => {
		const length = shape.reduce((product, size) => product * size, 1);
		const noise = randomNumbers(length, model + 2);
		return [name, encode(shape, randomNumbers(length, 1).map((value, at) => value + (model && (noise[at] / 50))))];
	})));
	const [base, ...tunes] = models.map(tensors => modelDirectory(t, tensors, {}));
	return {base, tunes, valuesOf: name => models.map(tensors => numbersOf(tensors[name]))};
}

const vectors = (t, ...lists) => lists.map(values => modelDirectory(t, {w: f32([values.length], values)}, {}));
const wordsOf = (sources, flags, out) => ['merge', ...sources, ...flags.split(' '), '--output', out];

async function merged(t, sources, flags, options) {
	const out = path.join(makeTree(t), 'out');
	const result = await ckptopJson(wordsOf(sources, flags, out), options);
	return {...result, out, weights: fs.existsSync(out) ? readModel(out) : undefined};
}

const recipeFlag = (t, recipe) => `--recipe ${makeTree(t, {'recipe.yml': JSON.stringify(recipe)})}/recipe.yml`;
const arithmetic = (base, model, weight) =>
	({merge_method: 'task_arithmetic', base_model: base, models: [{model}], parameters: {weight}});

async function refusal(t, sources, flags, code = 1) {
	const {weights, ...error} = await merged(t, sources, flags, {code});
	t.is(weights, undefined);
	return error;
}

/** TIES by sorting. The sort is stable, so of equal updates the first are kept. */
function tiesBySorting([base, ...models], weights, density) {
	const terms = models.map((values, model) => {
		const updates = values.map((value, at) => fround(value - base[at]));
		const order = [...updates.keys()].toSorted((a, b) => Math.abs(updates[b]) - Math.abs(updates[a]));
		const kept = new Set(order.slice(0, Math.max(1, Math.floor(density * base.length))));
		return updates.map((update, at) => kept.has(at) ? fround(update * weights[model]) : 0);
	});
	// eslint-disable-next-line unicorn/no-array-reduce -- It is a sum.
	const sum = numbers => numbers.reduce((total, number) => fround(total + number), 0);
	return base.map((value, at) => {
		const sign = sum(terms.map(term => term[at])) >= 0 ? 1 : -1;
		const agreeing = [...models.keys()].filter(model => Math.sign(terms[model][at]) === sign);
		const divisor = sum(agreeing.map(model => weights[model])) || 1;
		return fround(value + fround(sum(agreeing.map(model => terms[model][at])) / divisor));
	});
}

const differences = (actual, expected) => [...expected.keys()].filter(at => actual[at] !== expected[at]).slice(0, 5);

// In bfloat16 thousands of updates equal the threshold. In float32 few do, and it takes all its bits to find them.
for (const [dtype, encode] of Object.entries({bfloat16: bf16, float32: f32})) {
	test(`TIES of ${dtype} keeps a whole tensor's largest updates, and the first of those that are equal`, async t => {
		const shapes = {wide: [131, 1103], odd: [7], scalar: [], empty: [0, 3]};
		const {base, tunes, valuesOf} = fineTunes(t, shapes, {encode});
		const flags = `--method ties --base ${base} --weights 0.75,-0.5 --density 0.3 --dtype float32`;
		const {weights} = await merged(t, tunes, flags);
		for (const name of Object.keys(shapes)) {
			const expected = tiesBySorting(valuesOf(name), [0.75, -0.5], 0.3);
			t.deepEqual(differences(numbersOf(weights[name]), expected), [], `${name} differs`);
		}
	});
}

test('the ties that are kept may end in any window', async t => {
	for (const step of [1, 1 + (2 ** -20)]) {
		const [base, tune] = vectors(t, ...[0, step].map(value => Array.from({length: 300_000}, () => value)));
		// eslint-disable-next-line no-await-in-loop
		const {weights} = await merged(t, [tune], `--method ties --base ${base} --weights 1 --density 0.9`);
		const values = numbersOf(weights.w);
		t.deepEqual([values.indexOf(0), values.lastIndexOf(step)], [270_000, 269_999]);
	}
});

for (const thinning of ['largest', 'random']) {
	test(`columns of a tensor that keeps ${thinning} updates are those of the whole`, async t => {
		const {base, tunes} = fineTunes(t, {w: [40, 37]}, {encode: bf16});
		const inputs = [base, ...tunes].map(source => openCheckpoint(source).weights[0]);
		const models = tunes.map((_, index) => ({weight: 1, density: 0.4, keys: [index, 5]}));
		const settings = {thinning, models, elects: true, normalizes: true, rescales: true, lambda: 1};
		const whole = taskVectors(inputs, 'F32', settings);
		const outputs = [safetensorsFile('whole', [whole]), safetensorsFile('columns', [narrow(whole, 1, 5, 9)])];
		const out = await write({plan: writingPlan(outputs, true), shape: 'directory'}, makeTree(t), control);
		const read = name => numbersOf(readSafetensors(path.join(out, name)).tensors.w);
		t.deepEqual(read('columns'), read('whole').filter((_, at) => at % 37 >= 5 && at % 37 < 14));
	});
}

test('DARE keeps its share and the L1 norm, with other draws for each tensor and seed', async t => {
	const ones = value => f32([4000], Array.from({length: 4000}, () => value));
	const [base, tune] = [0, 1].map(value => modelDirectory(t, {a: ones(value), b: ones(value)}, {}));
	const flags = `--method dare-linear --base ${base} --weights 0.5 --density 0.25`;
	const [first, second] = [await merged(t, [tune], flags), await merged(t, [tune], `${flags} --seed 7`)];
	const kept = numbersOf(first.weights.a).filter(value => value !== 0);
	t.true(Math.abs(kept.length - 1000) < 120);
	t.deepEqual([...new Set(kept)], [fround(0.5 * 4000 / kept.length)]);
	t.notDeepEqual(first.weights.a, first.weights.b);
	t.notDeepEqual(first.weights.a, second.weights.a);
	const provenance = fs.readFileSync(path.join(second.out, 'merge_provenance.json'), 'utf8');
	t.deepEqual([first.seed, second.seed, JSON.parse(provenance).seed], [0, 7, 7]);
	t.false(provenance.includes(tune));
});

test('the bytes are the same with any workers and in parts, and a dry run says what it would measure', async t => {
	const {base, tunes} = fineTunes(t, {a: [50, 30], b: [50, 31], c: [49, 30]}, {encode: bf16});
	const flags = `--method ties --base ${base} --weights 1,2 --density 0.4 --max-shard-size 4kB --dtype bfloat16`;
	const {weights} = await merged(t, tunes, `${flags} --jobs 3`);
	const out = path.join(makeTree(t), 'out');
	const {plan, missing} = await savePlan(wordsOf(tunes, flags, out));
	t.is(missing.length, 3);
	await runParts(plan, missing);
	await ckptopJson(['finish', plan]);
	t.deepEqual(readModel(out), weights);

	const dry = await merged(t, tunes, `${flags} --dry-run`);
	t.like(dry, {weights: undefined, measured: {tensors: 3, bytes: 2 * 3 * 2 * (1500 + 1550 + 1470)}});
	t.regex(dry.remarks.join('\n'), /measure the thresholds of 3 tensors/);
});

test('SLERP follows the arc, and the line between tensors that are parallel', async t => {
	const {weights} = await merged(t, vectors(t, [2, 0], [0, 2]), `--method slerp --t ${1 / 3}`);
	t.deepEqual(numbersOf(weights.w), [fround(Math.sqrt(3)), 1]);
	const parallel = await merged(t, vectors(t, [1, 2], [5, 10]), '--method slerp --t 0.25');
	t.deepEqual(numbersOf(parallel.weights.w), [2, 4]);
});

test('Model Stock reports its t, and warns where the updates have nothing in common', async t => {
	const [base, a, b, c] = vectors(t, [1, 1], [6, 1], [4, 5], [1, 3]);
	// The cosine is 3 / 5, so t is 2 × 0.6 / 1.6.
	const alike = await merged(t, [a, b], `--method model-stock --base ${base}`);
	t.deepEqual(numbersOf(alike.weights.w), [4, 2.5]);
	t.like(alike, {t: {median: 0.75}, warnings: []});
	const unrelated = await merged(t, [a, c], `--method model-stock --base ${base}`);
	t.deepEqual(numbersOf(unrelated.weights.w), [1, 1]);
	t.regex(unrelated.warnings[0], /little in common/);
});

test('an update that rounding would lose is refused, unless the dtype is given', async t => {
	const [base, tune] = [1, 1 + (2 ** -7)].map(value => modelDirectory(t, {w: bf16([1], [value])}, {}));
	const flags = `--method task-arithmetic --base ${base} --weights 0.25`;
	t.like(await refusal(t, [tune], flags), {code: 'update-lost'});
	const {weights, update_kept: kept} = await merged(t, [tune], `${flags} --dtype float32`);
	t.deepEqual([numbersOf(weights.w), kept], [[1 + (2 ** -9)], 1]);

	const recipe = recipeFlag(t, {...arithmetic(base, tune, 0.25), dtype: 'bfloat16'});
	t.like(await refusal(t, [], recipe), {code: 'update-lost'});
	t.like(await merged(t, [], `${recipe} --dtype bfloat16`), {update_kept: 0});
});

test('an adapter is merged into the base without rounding, beside a whole model', async t => {
	const [base, tune] = [[1, 1], [1, 3]].map(values => modelDirectory(t, {'fc.weight': bf16([1, 2], values)}, {}));
	const adapter = makeTree(t, {
		'adapter_config.json': JSON.stringify({peft_type: 'LORA', r: 1, lora_alpha: 1}),
		'adapter_model.safetensors': safetensors({
			'base_model.model.fc.lora_A.weight': f32([1, 2], [2 ** -10, 0]),
			'base_model.model.fc.lora_B.weight': f32([1, 1], [1]),
		}),
	});
	const {weights} = await merged(t, [adapter, tune], `--method task-arithmetic --base ${base} --weights 1024,0.5`);
	t.deepEqual(weights, {'fc.weight': bf16([1, 2], [2, 2])});
});

test('adapters that record one base need no --base', async t => {
	const [base, other] = [1, 2].map(value => modelDirectory(t, {'fc.weight': f32([1, 1], [value])}, {}));
	const [a, b, stranger] = [[base, 2], [base, 4], [other, 4]].map(([recorded, update]) => makeTree(t, {
		'adapter_config.json':
			JSON.stringify({peft_type: 'LORA', r: 1, lora_alpha: 1, base_model_name_or_path: recorded}),
		'adapter_model.safetensors': safetensors({
			'base_model.model.fc.lora_A.weight': f32([1, 1], [update]),
			'base_model.model.fc.lora_B.weight': f32([1, 1], [1]),
		}),
	}));
	const flags = '--method ties --weights 1,1';
	const result = await merged(t, [a, b], flags);
	t.deepEqual([result.base, result.weights], [base, {'fc.weight': f32([1, 1], [4])}]);
	t.like(await refusal(t, [a, stranger], flags, 2), {code: 'usage'});
	t.like(await refusal(t, [a, other], flags, 2), {code: 'usage'});
});

test('the base may be among the models, and a method may be spelt as in a recipe', async t => {
	const [base, tune] = vectors(t, [1], [3]);
	const result = await merged(t, [base, tune], `--method task_arithmetic --base ${base} --weights 9,0.5`);
	t.like(result, {method: 'task-arithmetic', source_checkpoints: [tune], warnings: {length: 1}});
	t.deepEqual(numbersOf(result.weights.w), [2]);
});

test('a merge is written as GGUF, with the rows of each head interleaved', async t => {
	const [base, ...tunes] = [0, 1, 2].map(phase => makeTree(t, modelFiles({tensors: llamaTensors(phase)})));
	const out = path.join(makeTree(t), 'merged.gguf');
	await ckptopJson(wordsOf(tunes, `--method ties --base ${base} --weights 0.75,0.5 --density 0.3`, out));
	const expected = tiesBySorting([0, 1, 2].map(phase => valuesOf(waves([16, 32], phase))), [0.75, 0.5], 0.3);
	const order = [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15];
	const {data} = readGguf(out).tensors['blk.0.attn_k.weight'];
	const rows = order.flatMap(row => expected.slice(row * 32, (row + 1) * 32));
	t.deepEqual(differences(valuesOf({data: data.subarray(0, 512 * 4)}), rows), []);
});

test('a NaN is refused, even where its update would be dropped', async t => {
	const [base, tune] = vectors(t, [0, 0], [1, Number.NaN]);
	const error = await refusal(t, [tune], `--method ties --base ${base} --weights 1 --density 0`);
	t.like(error, {code: 'non-finite', tensor: 'w', files: [path.join(tune, 'model.safetensors')]});
});

test('inputs with other tensors, and options that do not suit the method, are refused', async t => {
	const embedding = rows => ({'embed_tokens.weight': f32([rows, 1], randomNumbers(rows, 1))});
	const [base, tune, longer] = [2, 2, 3].map(rows => modelDirectory(t, embedding(rows), {}));
	const headed = modelDirectory(t, {...embedding(2), head: f32([1], [1])}, {});
	const ties = `--method ties --base ${base} --weights 1`;
	const {code, message} = await refusal(t, [longer], ties);
	t.true(code === 'inputs-differ' && message.includes('embeddings differ'));
	t.like(await refusal(t, [headed], ties), {code: 'inputs-differ', extra: ['head']});
	t.like(await refusal(t, [tune], `${ties},1`), {code: 'invalid-weights'});
	t.like(await refusal(t, [tune], `${ties} --density 30`), {code: 'invalid-weights'});
	t.like(await refusal(t, [tune], `--method model-stock --base ${base}`), {code: 'too-few-checkpoints'});
	const misuses = [`${ties} --t 1`, '--method ties --weights 1', `--method ties --base ${base}`, '--method della'];
	const errors = await Promise.all(misuses.map(async flags => refusal(t, [tune], flags, 2)));
	t.true(errors.every(error => error.code === 'usage'));
});

function chatModel(t, {vocab = {a: 2, b: 13}, end = 'a', template} = {}) {
	const {tensors, config} = familyFixture('LlamaForCausalLM');
	return modelDirectory(t, tensors, {...config, eos_token_id: vocab[end]}, {
		'tokenizer.json': JSON.stringify({model: {vocab}}),
		'tokenizer_config.json': JSON.stringify({eos_token: end}),
		'generation_config.json': JSON.stringify({eos_token_id: vocab[end]}),
		...template && {'chat_template.jinja': template},
	});
}

test('the result has the template and stop tokens that the fine-tunes agree on, or those of --config', async t => {
	const [base, stopper] = [undefined, 'one'].map(template => chatModel(t, {template}));
	const [chat, twin, other] = ['one', 'one', 'two'].map(template => chatModel(t, {end: 'b', template}));
	const flags = `--method task-arithmetic --base ${base} --weights 1,1`;
	const chatOf = async (sources, more = '') => {
		const {out} = await merged(t, sources, flags + more);
		const read = name => fs.existsSync(path.join(out, name)) && fs.readFileSync(path.join(out, name), 'utf8');
		const stops = ['config.json', 'generation_config.json'].map(name => JSON.parse(read(name)).eos_token_id);
		return [read('chat_template.jinja'), ...stops];
	};

	t.deepEqual(await chatOf([chat, twin]), ['one', 13, 13]);
	t.like(await refusal(t, [chat, other], flags), {code: 'config-needed', paths: [chat, other]});
	t.like(await refusal(t, [chat, stopper], flags), {code: 'config-needed', paths: [chat, stopper]});
	t.deepEqual(await chatOf([stopper, chat], ` --config ${other}`), ['two', 13, 13]);
	t.deepEqual(await chatOf([chat, other], ` --config ${base}`), [false, 2, 2]);
});

function recipeTree(t, recipe) {
	const modules = ['layers.0.mlp', 'layers.1.mlp', 'layers.2.mlp', 'layers.1.attn', 'norm', 'embed'];
	const layered = value => safetensors(Object.fromEntries(modules
		.map(name => [`${name}.weight`, f32([1], [value])])));
	const files = Object.entries({base: 0, a: 1, b: 16, e1: 2, '1e-4': 4}).flatMap(([name, value]) =>
		[[`${name}/model.safetensors`, layered(value)], [`${name}/config.json`, '{}']]);
	return makeTree(t, {...Object.fromEntries(files), 'recipe.yml': recipe});
}

test('a recipe has gradients and filters, and a model\'s parameter falls back on the top level', async t => {
	const cwd = recipeTree(t, `
merge_method: task_arithmetic
base_model: base
models:
  - model: ./base
  - model: a
    parameters:
      weight: [{filter: attn, value: '5e-1'}, {value: [2, 4]}]
  - model: b
    parameters:
      weight: [{filter: norm, value: 1}]
parameters: {weight: 0, int8_mask: true, epsilon: 0.1}
dtype: float32
out_dtype: bfloat16`);
	const {weights, warnings} = await merged(t, [], '--recipe recipe.yml', {cwd});
	const expected = {'layers.0.mlp': 2, 'layers.1.mlp': 3, 'layers.2.mlp': 4, 'layers.1.attn': 0.5, norm: 18};
	const tensors = Object.entries({...expected, embed: 2})
		.map(([name, value]) => [`${name}.weight`, bf16([1], [value])]);
	t.deepEqual(weights, Object.fromEntries(tensors));
	t.deepEqual(warnings.map(warning => /parameter (\w+)/.exec(warning)[1]), ['epsilon']);
});

test('consecutive slices have their own parameters and gradients, also in the default module', async t => {
	const cwd = recipeTree(t, `
merge_method: task_arithmetic
base_model: base
modules:
  default:
    parameters: {weight: [1, 2]}
    slices:
      - sources: [{model: a, layer_range: [0, 2], parameters: {weight: 3}}, {model: b, layer_range: [0, 2]}]
      - sources: [{model: b, layer_range: [2, 3]}, {model: a, layer_range: [2, 3], parameters: {weight: 5}}]
parameters: {weight: 100}`);
	const {weights} = await merged(t, [], '--recipe recipe.yml', {cwd});
	const names = ['embed', 'layers.0.mlp', 'layers.1.mlp', 'layers.2.mlp', 'norm'];
	t.deepEqual(names.flatMap(name => numbersOf(weights[`${name}.weight`])), [19, 19, 35, 37, 21]);
});

test('a filter matches a tensor\'s saved name, and the one that transformers loads it under', async t => {
	const family = {model_type: 'mixtral', architectures: ['MixtralForCausalLM']};
	const config = {...llamaConfig, ...family, num_local_experts: 2};
	const moe = 'model.layers.0.block_sparse_moe';
	const experts = [0, 1].flatMap(expert => ['w1', 'w2', 'w3'].map(name => `${moe}.experts.${expert}.${name}.weight`));
	const tensors = Object.fromEntries([
		...Object.entries(llamaTensors()).filter(([name]) => !name.includes('mlp')),
		...experts.map(name => [name, waves([32, 32])]),
		[`${moe}.gate.weight`, waves([2, 32])],
	]);
	const [base, tune] = [0, 1].map(value => modelDirectory(t, Object.fromEntries(Object.entries(tensors)
		.map(([name, tensor]) => [name, f32(tensor.shape, valuesOf(tensor).map(() => value))])), config));
	const rules = [['w2', 2], ['mlp.experts', 3], ['mlp', 4], ['c_proj', 5], ['layers.99.', 6], ['*', 1]];
	const flagsFor = list => recipeFlag(t, arithmetic(base, tune, list.map(([filter, value]) => ({filter, value}))));
	const {weights, warnings} = await merged(t, [], flagsFor(rules));
	const names = ['experts.1.w2', 'experts.0.w1', 'experts.1.w3', 'gate'].map(name => `block_sparse_moe.${name}`);
	const firstOf = name => numbersOf(weights[`model.layers.0.${name}.weight`])[0];
	t.deepEqual([...names, 'self_attn.o_proj'].map(name => firstOf(name)), [2, 3, 3, 4, 1]);
	t.deepEqual(warnings.flatMap(warning => /filter (\S+)/.exec(warning)?.[1] ?? []), ['c_proj', 'layers.99.']);

	const typo = await refusal(t, [], flagsFor([['self_atn.q_proj', 2], ['*', 1]]));
	t.like(typo, {code: 'invalid-recipe', suggestion: 'self_attn.q_proj'});
});

test('filters may not disagree about the parts of one saved tensor', t => {
	const name = 'encoder.layers.0.attn.Wqkv.weight';
	const layout = layoutOf({tensors: [{name}], family: new Family('NomicBertModel', {model_type: 'nomic_bert'})});
	const valueWith = filter => valueFor(name, [{filter, value: [2]}, {value: [1]}], {file: 'recipe.yml'}, layout);
	t.is(valueWith('self_attn'), 2);
	t.throws(() => valueWith('k_proj'), {code: 'unsupported-merge'});
});

test('a model\'s name may look like a number', async t => {
	const cwd = recipeTree(t, 'merge_method: slerp\nbase_model: e1\nmodels: [{model: 1e-4}]\nparameters: {t: 5e-1}');
	const {weights} = await merged(t, [], '--recipe recipe.yml', {cwd});
	t.deepEqual(numbersOf(weights['norm.weight']), [3]);
});

const part = (range, ...names) => `{sources: [${names.map(name => `{model: ${name}, layer_range: [${range}]}`)}]}`;
const slice = end => `{sources: [{model: a, layer_range: [0, ${end}]}, {model: b, layer_range: [0, 3]}]}`;
const linear = 'merge_method: linear\nparameters: {weight: 1}\n';
const models = 'models: [{model: a}, {model: b}]\n';

const badRecipes = {
	'other models in a slice': [
		`${linear}slices: [${part('0, 1', 'a', 'b')}, ${part('1, 3', 'a', 'base')}]`,
		{code: 'unsupported-merge', key: 'slices'},
	],
	'too few layers': [`${linear}slices: [${part('0, 2', 'a', 'b')}]`, {code: 'unsupported-merge', key: 'layer_range'}],
	'a named module': [`${linear}modules: {vision: {${models.trim()}}}`, {code: 'unsupported-merge', key: 'modules'}],
	'stacked slices': [`${linear}slices: [${slice(3)}, ${slice(3)}]`, {code: 'unsupported-merge', key: 'slices'}],
	'some of the layers': [`${linear}slices: [${slice(2)}]`, {code: 'unsupported-merge', key: 'layer_range'}],
	'an unknown method': [`merge_method: della\n${models}`, {code: 'unsupported-merge', key: 'merge_method'}],
	'new tokens': [`${linear}${models}tokenizer: {tokens: {x: {}}}`, {code: 'unsupported-merge', key: 'tokenizer'}],
	'no weight': [`merge_method: linear\n${models}`, {code: 'invalid-recipe', parameter: 'weight'}],
	'a weight in words': [`merge_method: linear\n${models}parameters: {weight: half}`, {code: 'invalid-recipe'}],
	'no base': [`merge_method: ties\n${models}`, {code: 'invalid-recipe'}],
	'a model that is not here': [`${linear}models: [{model: a}, {model: some/model@v2}]`, {code: 'not-found'}],
	'broken YAML': ['models: [', {code: 'invalid-recipe'}],
};

for (const [title, [recipe, expected]] of Object.entries(badRecipes)) {
	test(`a recipe with ${title} is refused`, async t => {
		const result = await merged(t, [], '--recipe recipe.yml', {cwd: recipeTree(t, recipe), code: 1});
		t.like(result, {...expected, weights: undefined});
	});
}

test('a union of tokenizers is refused, but not one that is part of them all', async t => {
	const [a, b, larger] = [{}, {}, {vocab: {a: 2, b: 13, c: 14}}].map(settings => chatModel(t, settings));
	const flagsFor = (other, source = 'union') => {
		const recipe = `${linear}tokenizer_source: ${source}\nmodels: [{model: ${a}}, {model: ${other}}]`;
		return `--recipe ${path.join(makeTree(t, {'recipe.yml': recipe}), 'recipe.yml')}`;
	};

	t.like(await merged(t, [], flagsFor(b)), {method: 'linear', warnings: []});
	t.like(await refusal(t, [], flagsFor(larger)), {code: 'unsupported-merge', key: 'tokenizer_source'});
	t.like(await refusal(t, [], flagsFor(larger, larger)), {code: 'unsupported-merge', key: 'tokenizer_source'});
	const {out, warnings} = await merged(t, [], flagsFor(larger, a));
	t.deepEqual(JSON.parse(fs.readFileSync(path.join(out, 'tokenizer.json'))).model.vocab, {a: 2, b: 13});
	t.regex(warnings.join(''), /lacks 1 token/);
});

test('a recipe is not lost with the destination that holds it', async t => {
	const cwd = recipeTree(t, linear + models);
	await ckptopJson(wordsOf([], '--recipe recipe.yml', 'out'), {cwd});
	fs.renameSync(path.join(cwd, 'recipe.yml'), path.join(cwd, 'out/mergekit_config.yml'));
	await ckptopJson(wordsOf([], '--recipe out/mergekit_config.yml --overwrite', 'out'), {cwd, code: 1});
	t.true(fs.existsSync(path.join(cwd, 'out/mergekit_config.yml')));
});
