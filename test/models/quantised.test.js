import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {familyFixture, modelDirectory} from '../helpers/models.js';
import {runParts, savePlan} from '../helpers/parts.js';
import {described, f32, readModel, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {startBucket} from '../storage/helpers/bucket.js';
import {
	bf16, floatsOf, fp8Value, randomWeight, range, rounded, schemes, writeModel,
} from './helpers/quantised.js';
import {narrow} from '#source/core/views.js';
import {compareTensors} from '#source/models/examine/compare.js';
import {decodeTensors} from '#source/models/quantised/decode.js';
import {openCheckpoint} from '#source/saves/open.js';

const module = 'model.layers.0.mlp.down_proj';
const weight = `${module}.weight`;
const head = {'lm_head.weight': randomWeight('head', [6, 8])};

const destination = t => path.join(makeTree(t), 'out');
const configOf = directory => JSON.parse(fs.readFileSync(path.join(directory, 'config.json'), 'utf8'));
const modelOf = (t, {tensors, settings}) => writeModel(t, {...tensors, ...head}, {quantization_config: settings});
const without = (tensors, suffix) =>
	Object.fromEntries(Object.entries(tensors).filter(([name]) => !name.endsWith(suffix)));

/** Unlike `deepEqual`, it is quick on long lists, and reports one place. */
function isSame(t, actual, expected) {
	const index = expected.findIndex((value, at) => !Object.is(value, actual[at]));
	t.deepEqual([actual.length, actual[index]], [expected.length, expected[index]], `at ${index}`);
}

async function exported(t, source, ...flags) {
	const out = destination(t);
	const result = await ckptopJson(['export', source, out, '--jobs', 1, ...flags]);
	return {out, result, tensors: readModel(out)};
}

async function refusal(t, source, ...flags) {
	const out = destination(t);
	const error = await ckptopJson(['export', source, out, ...flags], {code: 1});
	t.deepEqual(fs.readdirSync(path.dirname(out)), []);
	return error;
}

// The shapes end in short blocks and half bytes, and some rows are longer than a kernel takes at once.
for (const [scheme, shape, dtype] of [
	['fp8-block', [192, 141], 'BF16'],
	['fp8-block', [130, 141], 'F32'],
	['compressed-tensors int8', [3, 4201], 'F16'],
	['compressed-tensors int4', [11, 4203], 'BF16'],
	['compressed-tensors nvfp4', [5, 48], 'F32'],
	['mxfp4', [64, 7], 'F16'],
	['bitsandbytes nf4', [131, 127], 'F32'],
	['bitsandbytes int8', [9, 21], 'BF16'],
]) {
	test(`${scheme} is named, verifies, and decodes exactly to ${dtype}`, async t => {
		const quantised = schemes[scheme](module, shape);
		const source = modelOf(t, quantised);
		t.like(await ckptopJson(['inspect', source]), {quantisation: scheme});
		t.like(await ckptopJson(['verify', source, '--quick']), {status: 'ok'});

		const flags = dtype === 'BF16' ? [] : ['--dtype', dtype];
		const {out, result, tensors} = await exported(t, source, '--dequantize', ...flags);
		t.deepEqual(Object.keys(tensors).toSorted(), ['lm_head.weight', weight]);
		t.like(tensors[weight], {dtype, shape: scheme === 'mxfp4' ? [1, ...shape] : shape});
		isSame(t, floatsOf(tensors[weight]), quantised.values.map(value => rounded(dtype, value)));
		t.like(result.dequantised, {scheme, weights: 1});
		t.false('quantization_config' in configOf(out));
	});
}

test('any box of a decoded weight has the same values as the whole', async t => {
	const shape = [19, 45];
	const cases = [['fp8-block', [4, 6]], ['compressed-tensors int4'], ['bitsandbytes nf4']];
	const pairs = cases.flatMap(([scheme, block]) => {
		const {tensors, settings, values} = schemes[scheme](module, shape, block);
		const open = each => openCheckpoint(writeModel(t, each)).weights;
		const [decoded] = decodeTensors(open(tensors), {values: {quantization_config: settings}}, 'BF16').tensors;
		const [expected] = open({[weight]: bf16(shape, values)});
		return [[3, 9, 7, 31], [2, 5, 14, 27], [9, 1, 13, 1], [18, 1, 0, 45]].map(([row, rows, column, columns]) =>
			[decoded, expected].map(tensor => narrow(narrow(tensor, 0, row, rows), 1, column, columns)));
	});
	const comparisons = await compareTensors(pairs, {jobs: 1}, {phase: 'test', verify: false});
	t.deepEqual(comparisons.map(({isEqual}) => isEqual), pairs.map(() => true));
});

test('FP8 decodes exactly at any scale, and a NaN among its codes or scales is refused', async t => {
	const scales = [1e-38, 3e-30, 0, -0.3, 7e29, 1e35];
	const codes = range(128 * scales.length).map(index => (index * 2) % 256);
	const modelWith = (data, values) => modelOf(t, {
		tensors: {
			[weight]: {dtype: 'F8_E4M3', shape: [scales.length, 128], data: Buffer.from(data)},
			[`${weight}_scale`]: f32([scales.length, 1], values),
		},
		settings: {quant_method: 'fp8'},
	});
	const {tensors} = await exported(t, modelWith(codes, scales), '--dequantize');
	const scaleAt = index => Math.fround(scales[Math.floor(index / 128)]);
	const expected = codes.map((code, index) => rounded('BF16', fp8Value(code) * scaleAt(index)));
	isSame(t, floatsOf(tensors[weight]), expected);
	t.like(await refusal(t, modelWith(codes.with(200, 255), scales), '--dequantize'), {code: 'non-finite'});
	t.like(await refusal(t, modelWith(codes, scales.with(1, Number.NaN)), '--dequantize'), {code: 'non-finite'});
});

test('a missing or misshapen part fails verify, and is never decoded', async t => {
	const fp8 = schemes['fp8-block'](module, [192, 16]);
	const nf4 = schemes['bitsandbytes nf4'](module, [8, 16]);
	await Promise.all([
		[{...fp8, tensors: without(fp8.tensors, '_scale_inv')}, 'incomplete'],
		[{...fp8, tensors: {...fp8.tensors, [`${weight}_scale_inv`]: f32([1, 2], [1, 1])}}, 'corrupt'],
		[{...nf4, tensors: without(nf4.tensors, '.nested_absmax')}, 'incomplete'],
		[{...nf4, tensors: without(nf4.tensors, '.weight')}, 'incomplete'],
	].map(async ([broken, status]) => {
		const source = modelOf(t, broken);
		t.like(await ckptopJson(['verify', source], {code: 1}), {status});
		t.like(await refusal(t, source, '--dequantize'), {code: status});
	}));
});

test('what ckptop cannot decode is refused by name, and is no damage', async t => {
	const int4 = schemes['compressed-tensors int4'](module, [8, 24]);
	const fp8 = schemes['fp8-block'](module, [8, 8]);
	const int3 = {...int4.settings, config_groups: {group_0: {weights: {num_bits: 3}}}};
	const qweight = {[`${module}.qweight`]: int4.tensors[`${weight}_packed`]};
	await Promise.all([
		[{tensors: qweight, settings: {quant_method: 'awq'}}, /awq/],
		[{...int4, tensors: {...int4.tensors, [`${weight}_g_idx`]: f32([1], [0])}}, /g_idx/],
		[{...int4, settings: {...int4.settings, transform_config: {config_groups: {}}}}, /transform_config/],
		[{...int4, settings: int3}, /int3.*knows only.*int4 and int8/],
		[{...fp8, tensors: {...without(fp8.tensors, '_inv'), [`${module}.scale`]: f32([1], [1])}}, /down_proj\.scale/],
		[{...fp8, tensors: {...fp8.tensors, 'w1.weight': {...fp8.tensors[weight], dtype: 'I8'}}}, /w1\.weight/],
	].map(async ([model, pattern]) => {
		const source = modelOf(t, model);
		const {code, message} = await refusal(t, source, '--dequantize');
		t.is(code, 'unsupported-quantisation');
		t.regex(message, pattern);
		t.like(await ckptopJson(['verify', source, '--quick']), {status: 'ok'});
	}));
	t.like(await refusal(t, writeModel(t, fp8.tensors), '--dequantize'), {code: 'config-needed'});
});

test('codes under a float dtype are neither cast nor taken for NaN', async t => {
	const quantised = schemes['bitsandbytes nf4'](module, [64, 64], 'BF16');
	t.true(floatsOf(quantised.tensors[weight]).includes(Number.NaN));
	const source = modelOf(t, quantised);
	t.like(await ckptopJson(['verify', source]), {status: 'ok', warnings: []});
	const {tensors} = await exported(t, source, '--dtype', 'float16');
	t.like(described(tensors), described(quantised.tensors));
});

test('codes under a float dtype that have lost all their scales are incomplete', async t => {
	const [whole, bare] = [0, 1].map(layer =>
		schemes['bitsandbytes nf4'](module.replace('0', layer), [64, 64], 'BF16'));
	const name = weight.replace('0', '1');
	t.true(floatsOf(bare.tensors[name]).includes(Number.NaN));
	const source = modelOf(t, {...whole, tensors: {...whole.tensors, [name]: bare.tensors[name]}});
	t.like(await ckptopJson(['verify', source], {code: 1}), {status: 'incomplete', problems: [{tensor: name}]});
	t.like(await refusal(t, source, '--dequantize'), {code: 'incomplete'});
});

test('bitsandbytes\' Conv1D is transposed back, and a layer that may be one is refused', async t => {
	const layer = 'transformer.h.0.attn.c_proj';
	const {tensors, settings, values} = schemes['bitsandbytes int8'](layer, [3, 5]);
	const asFamily = config => writeModel(t, tensors, {...config, quantization_config: settings});
	const decodedAs = async config => {
		const flags = ['--dequantize', '--allow', 'missing-weight', '--allow', 'config-mismatch'];
		const {tensors: {[`${layer}.weight`]: decoded}} = await exported(t, asFamily(config), ...flags);
		return [decoded.shape, [...floatsOf(decoded)]];
	};

	const straight = values.map(value => rounded('BF16', value));
	const transposed = range(15).map(index => straight[((index % 3) * 5) + Math.floor(index / 3)]);
	t.deepEqual(await decodedAs({model_type: 'gpt2'}), [[5, 3], transposed]);
	t.deepEqual(await decodedAs({decoder: {model_type: 'gpt2'}}), [[5, 3], transposed]);
	t.deepEqual(await decodedAs({model_type: 'gpt_bigcode'}), [[3, 5], straight]);
	t.like(await refusal(t, asFamily({}), '--dequantize'), {code: 'unsupported-quantisation'});
	t.like(await refusal(t, writeModel(t, tensors), '--dequantize'), {code: 'config-needed'});
});

/** A whole model, with the layers that match in NF4. */
function inNf4(t, {tensors, config}, pattern, changes) {
	const parts = Object.entries(tensors).map(([name, tensor]) => pattern.test(name)
		? schemes['bitsandbytes nf4'](name.replace(/\.weight$/, ''), tensor.shape).tensors
		: {[name]: tensor});
	const settings = {...config, quantization_config: {quant_method: 'bitsandbytes'}, ...changes};
	return modelDirectory(t, Object.assign({}, ...parts), settings);
}

test('the fit check judges the shapes that the weights decode to', async t => {
	const llamaWith = changes => inNf4(t, familyFixture('LlamaForCausalLM'), /_proj\.weight$/, changes);
	t.like(await ckptopJson(['verify', llamaWith({}), '--quick']), {status: 'ok', warnings: []});
	const wider = llamaWith({intermediate_size: 96});
	const {warnings} = await ckptopJson(['verify', wider, '--quick']);
	t.regex(warnings[0], /is \[32, 48], but .*intermediate_size 96/);
	t.like(await refusal(t, wider), {code: 'config-mismatch'});
	t.like(await refusal(t, llamaWith({num_hidden_layers: 5})), {code: 'missing-weight'});
});

test('experts that a quantiser has made into Linear layers are not taken for missing', async t => {
	const {tensors, config} = familyFixture('DeepseekV3ForCausalLM');
	const split = Object.entries(tensors).map(([name, tensor]) => /experts\.\w+_proj$/.test(name)
		? [`${name}s.0.weight`, {shape: tensor.shape.slice(1)}]
		: [name, tensor]);
	const source = inNf4(t, {tensors: Object.fromEntries(split), config}, /_projs\./);
	t.like(await ckptopJson(['verify', source, '--quick']), {status: 'ok', warnings: []});
});

test('diff and average go by the decoded values, and the list names the scheme', async t => {
	const quantised = schemes['fp8-block'](module, [130, 8]);
	const source = modelOf(t, quantised);
	const values = quantised.values.map(value => rounded('BF16', value));
	const tripled = writeModel(t, {[weight]: f32([130, 8], values.map(value => value * 3)), ...head}, {});
	const {tensors: [change], decoded} = await ckptopJson(['diff', source, tripled], {code: 1});
	t.deepEqual([change.name, change.relative_l2.toFixed(6), decoded], [weight, '2.000000', {a: 'fp8-block', b: null}]);

	const out = destination(t);
	const words = ['average', source, tripled, '--output', out];
	t.like(await ckptopJson(words, {code: 1}), {code: 'cannot-average'});
	await ckptopJson([...words, '--dequantize']);
	isSame(t, floatsOf(readModel(out)[weight]), values.map(value => value * 2));

	const run = makeTree(t);
	fs.cpSync(source, path.join(run, 'step_1'), {recursive: true});
	const [row] = await ckptopJson(['list', run]);
	t.is(row.quantisation, 'fp8-block');
});

/** It adds the same amount to each value of a row. */
function writeAdapter(t, target, [rows, columns], amountOf = () => 0.25) {
	const settings = {peft_type: 'LORA', r: 1, lora_alpha: 1, base_model_name_or_path: 'org/absent', revision: 'v2'};
	return makeTree(t, {
		'adapter_config.json': JSON.stringify(settings),
		'adapter_model.safetensors': safetensors({
			[`base_model.model.${target}.lora_A.weight`]: f32([1, columns], range(columns).fill(1)),
			[`base_model.model.${target}.lora_B.weight`]: f32([rows, 1], range(rows).map(row => amountOf(row))),
		}),
	});
}

test('a merge adds to the decoded base as that is rounded, and does not quantise again', async t => {
	const quantised = schemes['bitsandbytes nf4'](module, [20, 24]);
	const flags = ['--merge-lora', '--base', modelOf(t, quantised), '--dtype', 'float32'];
	const {out, result, tensors} = await exported(t, writeAdapter(t, module, [20, 24]), ...flags);
	isSame(t, floatsOf(tensors[weight]), quantised.values.map(value => Math.fround(rounded('BF16', value) + 0.25)));
	t.like(result.dequantised, {scheme: 'bitsandbytes nf4', dtype: 'bfloat16'});
	t.false('quantization_config' in configOf(out));
});

test('a merge into unquantised layers leaves the codes as they are', async t => {
	const quantised = schemes['compressed-tensors int4'](module, [8, 24]);
	const base = modelOf(t, quantised);
	const stated = JSON.stringify(quantised.settings).replace('{', '{"threshold": 6.0, ');
	fs.writeFileSync(path.join(base, 'config.json'), `{"model_type": "unlisted", "quantization_config": ${stated}}`);
	const flags = ['--merge-lora', '--base', base];
	const {out, result, tensors} = await exported(t, writeAdapter(t, 'lm_head', [6, 8]), ...flags);
	const merged = bf16([6, 8], floatsOf(head['lm_head.weight']).map(value => value + 0.25));
	t.deepEqual(described(tensors), described({...quantised.tensors, 'lm_head.weight': merged}));
	t.true(fs.readFileSync(path.join(out, 'config.json'), 'utf8').includes(stated));
	t.is(result.still_quantised, 'compressed-tensors int4');
});

test('packed experts keep their own names through a merge, whether they are decoded or not', async t => {
	const experts = ['0.w1', '0.w2', '0.w3'].map(name =>
		schemes['compressed-tensors int4'](`model.layers.0.block_sparse_moe.experts.${name}`, [8, 8]));
	const stored = {...Object.assign({}, ...experts.map(({tensors}) => tensors)), ...head};
	const base = writeModel(t, stored, {model_type: 'mixtral', quantization_config: experts[0].settings});
	const flags = ['--merge-lora', '--base', base, '--allow', 'missing-weight', '--allow', 'config-mismatch'];
	const adapter = writeAdapter(t, 'lm_head', [6, 8]);
	const kept = await exported(t, adapter, ...flags);
	const decoded = await exported(t, adapter, ...flags, '--dequantize');
	t.deepEqual(Object.keys(kept.tensors).toSorted(), Object.keys(stored).toSorted());
	t.true('model.layers.0.block_sparse_moe.experts.0.w1.weight' in decoded.tensors);
});

test('an update that would round back to the base\'s FP8 codes is refused', async t => {
	const plain = writeModel(t, {[weight]: bf16([16, 64], range(1024).map(index => 1 + ((index % 97) / 100)))}, {});
	const {out: base} = await exported(t, plain, '--quantize', 'fp8-block');
	// Half of the rows go down, and the others keep the scale as it was.
	const adapter = writeAdapter(t, module, [16, 64], row => row % 2 === 0 ? -1 / 64 : 0);
	const flags = ['--merge-lora', '--quantize', 'fp8-block', '--base'];
	t.like(await refusal(t, adapter, ...flags, base), {code: 'update-lost'});
	const {result} = await exported(t, adapter, ...flags, plain);
	t.is(result.quantised.weights, 1);
});

test('a missing base names the command that downloads it', async t => {
	const adapter = writeAdapter(t, module, [2, 2]);
	const {stderr: recorded} = await ckptop(['export', adapter, destination(t), '--merge-lora']);
	t.regex(recorded, /hf download org\/absent --revision v2/);
	const {stderr: given} = await ckptop(['export', adapter, destination(t), '--merge-lora', '--base', 'org/other']);
	t.regex(given, /hf download org\/other/);
});

const magnitudes = range(127).map(code => fp8Value(code));

/** The nearest code, and the even one of two that are as near. */
function nearestCode(value) {
	const magnitude = Math.min(Math.abs(value), 448);
	const above = magnitudes.findIndex(each => each >= magnitude);
	const excess = above === 0 ? -1 : (magnitudes[above] - magnitude) - (magnitude - magnitudes[above - 1]);
	const sign = value < 0 || Object.is(value, -0) ? 128 : 0;
	return sign + (excess < 0 || (excess === 0 && above % 2 === 0) ? above : above - 1);
}

const forms = {
	'fp8-block': {
		scaleName: `${weight}_scale_inv`,
		blockOf: (row, column) => (Math.floor(row / 128) * 2) + Math.floor(column / 128),
		factorOf: peak => peak === 0 ? 1 : Math.fround(Math.fround(1 / peak) * 448),
		scaleOf: factor => Math.fround(1 / factor),
		quotientOf: (value, factor) => Math.fround(value * factor),
	},
	'fp8-dynamic': {
		scaleName: `${weight}_scale`,
		blockOf: row => row,
		factorOf: peak => rounded('BF16', peak / 448) || (2 ** -7),
		scaleOf: factor => factor,
		quotientOf: (value, factor) => rounded('BF16', value / factor),
	},
};

for (const [form, {scaleName, blockOf, factorOf, scaleOf, quotientOf}] of Object.entries(forms)) {
	test(`${form} has the nearest codes, and reports their error`, async t => {
		const columns = 141;
		const values = floatsOf(randomWeight('weight', [130, columns])).fill(0, 128 * columns);
		const blocks = values.map((_, index) => blockOf(Math.floor(index / columns), index % columns));
		const peaks = [];
		for (const [index, block] of blocks.entries()) {
			peaks[block] = Math.max(peaks[block] ?? 0, Math.abs(values[index]));
		}

		const factors = peaks.map(peak => factorOf(peak));
		const codes = values.map((value, index) => nearestCode(quotientOf(value, factors[blocks[index]])));
		const errors = codes.map((code, at) => (fp8Value(code) * scaleOf(factors[blocks[at]])) - values[at]);

		const source = writeModel(t, {[weight]: bf16([130, columns], values), ...head}, {});
		const {result, tensors} = await exported(t, source, '--quantize', form);
		isSame(t, [...tensors[weight].data], codes);
		isSame(t, floatsOf(tensors[scaleName]), factors.map(factor => scaleOf(factor)));
		const error = Number((Math.hypot(...errors) / Math.hypot(...values)).toPrecision(4));
		const expected = {relative_error: error, worst_tensor: weight, worst_relative_error: error};
		t.deepEqual(result.quantisation_error, expected);
	});
}

const layerOf = shapes => Object.fromEntries(Object.entries(shapes)
	.map(([name, shape]) => [`model.layers.0.${name}.weight`, randomWeight(name, shape)]));

test('modules that servers join are quantised together or not at all, and the config names what stays', async t => {
	const source = writeModel(t, layerOf({
		'self_attn.q_proj': [128, 8],
		'self_attn.k_proj': [64, 8],
		'self_attn.v_proj': [64, 8],
		'mlp.gate': [2, 8],
		'mlp.experts.0.gate_proj': [128, 8],
		'mlp.experts.0.up_proj': [128, 8],
		'mlp.experts.0.down_proj': [8, 128],
		'vision_adapter.fc1': [8, 8],
	}), {});
	const staying = async form => {
		const {out, result} = await exported(t, source, '--quantize', form);
		const {modules_to_not_convert: listed, ignore = listed} = configOf(out).quantization_config;
		const modules = ignore.map(name => name.replace('model.layers.0.', '')).toSorted();
		return [modules, result.warnings.filter(warning => warning.includes('128')).length];
	};

	const attention = ['self_attn.k_proj', 'self_attn.q_proj', 'self_attn.v_proj'];
	t.deepEqual(await staying('fp8-block'), [['lm_head', 'mlp.gate', ...attention, 'vision_adapter.fc1'], 1]);
	t.deepEqual(await staying('fp8-dynamic'), [['lm_head', 'mlp.gate', 'vision_adapter.fc1'], 0]);
});

test('a weight that ends in a short block is quantised, unless servers join another to its end', async t => {
	const source = writeModel(t, layerOf({
		'mlp.gate_proj': [128, 8],
		'mlp.up_proj': [192, 8],
		'mlp.down_proj': [8, 192],
		'self_attn.o_proj': [192, 131],
		'self_attn.kv_b_proj': [576, 8],
	}), {});
	const {result} = await exported(t, source, '--quantize', 'fp8-block');
	t.deepEqual(result.quantised.unquantised, ['lm_head']);
	t.regex(result.warnings.join('\n'), /up_proj.*end in short blocks/);
});

test('GPT-2\'s names are quantised in a family where they are Linear layers', async t => {
	const source = writeModel(t, layerOf({'attn.c_attn': [24, 8], 'mlp.c_fc': [8, 8]}), {model_type: 'qwen'});
	const {result} = await exported(t, source, '--quantize', 'fp8-dynamic');
	t.is(result.quantised.weights, 2);
});

test('fused experts, unknown layers, an Inf and a missing config cannot be quantised', async t => {
	const known = layerOf({'mlp.down_proj': [8, 8]});
	await Promise.all([
		[writeModel(t, {...known, ...layerOf({'mlp.experts.gate_up_proj': [2, 8, 8]})}, {}), 'cannot-quantise'],
		[writeModel(t, layerOf({'attn.c_attn': [8, 24]}), {}), 'cannot-quantise'],
		[writeModel(t, {[weight]: f32([1, 2], [1, Infinity])}, {}), 'non-finite'],
		[writeModel(t, known), 'config-needed'],
	].map(async ([source, code]) => {
		t.like(await refusal(t, source, '--quantize', 'fp8-dynamic'), {code});
	}));
});

test('parts and buckets give the same bytes and the same error, also for a weight of several steps', async t => {
	// A few rows over and over, which is quick to make. 128 of them do not divide a step.
	const {data} = randomWeight('rows', [67, 3001]);
	const large = {dtype: 'BF16', shape: [5700, 3001], data: Buffer.alloc(5700 * 3001 * 2, data)};
	const source = writeModel(t, {[weight]: large, ...layerOf({'self_attn.o_proj': [131, 8]})}, {});
	const flags = ['--quantize', 'fp8-block', '--max-shard-size', '1MB'];
	const {result, tensors} = await exported(t, source, ...flags);

	const inParts = destination(t);
	const {plan, parts} = await savePlan(['export', source, inParts, ...flags], 2);
	await runParts(plan, range(parts.length));
	t.like(await ckptopJson(['finish', plan]), {quantisation_error: result.quantisation_error});
	t.deepEqual(described(readModel(inParts)), described(tensors));

	// An upload is written from front to back, so there the scales are found by themselves.
	const bucket = await startBucket();
	const url = await bucket.upload(source);
	t.like(await ckptopJson(['export', url, `${url}-fp8`, ...flags]), {quantisation_error: result.quantisation_error});
	const {tensors: downloaded} = await exported(t, `${url}-fp8`);
	t.deepEqual(described(downloaded), described(tensors));
});
