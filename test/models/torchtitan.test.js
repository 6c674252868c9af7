import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {digested} from '../helpers/engine.js';
import {blank, configOf, convert, nativeFixture, weightsOf} from '../helpers/native.js';
import {makeTree} from '../helpers/tree.js';
import {architectureOf} from '#source/models/pretraining/architecture.js';
import {findRopeDifference} from '#source/models/pretraining/torchtitan/rope.js';
import {named} from '#source/core/expression.js';
import {reshape, narrow} from '#source/core/views.js';
import {toTorchtitan} from '#source/models/pretraining/torchtitan/convert.js';
import {openCheckpoint} from '#source/saves/open.js';

const llama = nativeFixture('torchtitan-llama');
const moe = nativeFixture('torchtitan-qwen3-moe');

const imported = ({model, values}, release) => toTorchtitan(openCheckpoint(model).weights, configOf(values), release);

for (const [fixture, release] of [[llama, 'torchtitan-0.4'], [moe, 'torchtitan-0.3']]) {
	const family = fixture.values.model_type;

	test(`${release}'s save of ${family} gives the weights that transformers saved`, async t => {
		const model = await convert(fixture.save, fixture.values);
		t.deepEqual(await digested(model.tensors), fixture.weights);
		t.deepEqual(model.warnings, []);
	});

	test(`an import of ${family} gives the tensors that ${release} saved`, async t => {
		t.deepEqual(await digested(imported(fixture, release).tensors), await weightsOf(fixture.save));
	});

	test(`${family} comes back unchanged from every release's names`, async t => {
		await Promise.all(['torchtitan-0.2', 'torchtitan-0.3', 'torchtitan-0.4'].map(async other => {
			const model = await convert(fixture.save, fixture.values, imported(fixture, other));
			t.deepEqual(await digested(model.tensors), fixture.weights);
		}));
	});
}

/** The save's weights, with `name` holding the first values of another tensor. */
function withOtherValues({save}, name, donorName) {
	const {weights} = openCheckpoint(save);
	const {shape} = weights.find(tensor => tensor.name === name);
	const donor = reshape(weights.find(tensor => tensor.name === donorName), [-1]);
	const other = named(reshape(narrow(donor, 0, 0, shape.reduce((a, b) => a * b)), shape), name);
	return weights.map(tensor => tensor.name === name ? other : tensor);
}

test('a head that differs from the embedding is refused if the config ties them', async t => {
	const tensors = withOtherValues(moe, 'lm_head.weight', 'layers.0.moe.routed_experts.inner_experts.w1_EFD');
	const message = /tie_word_embeddings true, but lm_head.weight differs/;
	await t.throwsAsync(convert(moe.save, moe.values, {tensors}), {code: 'config-mismatch', message});
});

test('a trained expert bias is refused, unless it is to be dropped', async t => {
	const tensors = withOtherValues(moe, 'layers.0.moe.expert_bias_E', 'tok_embeddings.weight');
	const message = /expert_bias_E is not zero.*{dropExpertBias}/;
	await t.throwsAsync(convert(moe.save, moe.values, {tensors}), {message});

	const model = await convert(moe.save, moe.values, {tensors, dropExpertBias: true});
	t.deepEqual(await digested(model.tensors), moe.weights);
	t.regex(model.warnings[0], /expert_bias/);
});

test('a config of another family or other sizes is refused', async t => {
	const refuses = async (changes, message) =>
		t.throwsAsync(convert(llama.save, {...llama.values, ...changes}), {message});
	await refuses({model_type: 'qwen3'}, /torchtitan's llama, but config.json has model_type qwen3/);
	await refuses({vocab_size: 36}, /tok_embeddings.weight is \[37, 16], but config.json calls for \[36, 16]/);
	await refuses({num_hidden_layers: 1}, /has layers.1.* for which config.json has no place/);
});

test('other models are refused, and buffers that the model computes anew are ignored', async t => {
	const {weights} = openCheckpoint(llama.save);
	const withExtra = async name => convert(llama.save, llama.values, {tensors: [...weights, blank(name, 2)]});
	await t.throwsAsync(withExtra('layers.0.attention.sinks'), {message: /gpt_oss/});
	await t.throwsAsync(withExtra('layers.0.moe.router.gate.weight'), {message: /llama4/});
	await t.throwsAsync(withExtra('layers.0.attention.wo.bias'), {message: /has layers.0.attention.wo.bias/});
	await t.notThrowsAsync(withExtra('freqs_cis'));
});

test('a llama config is compared with the RoPE scaling of the release and the flavour', t => {
	const differenceOf = (release, sizes, factor) => {
		const values = {...llama.values, ...sizes, rope_parameters: {...llama.values.rope_parameters, factor}};
		return findRopeDifference(architectureOf(configOf(values), 'torchtitan', ['llama']), release)?.isByDefault;
	};

	const releases = ['torchtitan-0.2', 'torchtitan-0.3', 'torchtitan-0.4'];
	const oneBillion = {hidden_size: 2048, num_hidden_layers: 16};
	t.deepEqual(releases.map(release => differenceOf(release, oneBillion, 32)), [true, true, undefined]);
	t.deepEqual(releases.map(release => differenceOf(release, oneBillion, 8)), [undefined, undefined, true]);
	t.deepEqual(releases.map(release => differenceOf(release, {}, 32)), [true, false, false]);
});

test('a llama config without the release\'s RoPE scaling is refused, or from 0.3 warned of', async t => {
	const unscaled = {...llama.values, rope_parameters: {rope_theta: 500_000}};
	const message = /scales RoPE as rope_type llama3 with factor 8/;
	const saveAs = async release => {
		const out = path.join(makeTree(t), 'start');
		await ckptopJson(['export', llama.model, out, '--to', release]);
		return out;
	};

	const old = await saveAs('torchtitan-0.2');
	await t.throwsAsync(convert(old, unscaled), {code: 'config-mismatch', message});
	const models = [
		await convert(old, unscaled, {allow: ['config-mismatch']}),
		await convert(await saveAs('torchtitan-0.4'), unscaled),
	];
	t.true(models.every(({warnings}) => message.test(warnings[0])));
});

test('a config must be given, since none can be derived', async t => {
	await t.throwsAsync(convert(llama.save), {code: 'config-needed', message: /{config}.*{raw}/});
	await t.throwsAsync(convert(llama.save, undefined, {deriveConfig: true}), {code: 'config-needed'});
});

test('an import leaves out an extra layer only if it is for multi-token prediction', t => {
	const {weights} = openCheckpoint(llama.model);
	const oneLayer = configOf({...llama.values, num_hidden_layers: 1});
	t.throws(() => toTorchtitan(weights, oneLayer, 'torchtitan-0.4'), {message: /has model.layers.1\./});
	const withMtp = [...weights, blank('model.layers.1.eh_proj.weight', 2)];
	const {warnings} = toTorchtitan(withMtp, oneLayer, 'torchtitan-0.4');
	t.regex(warnings[0], /multi-token prediction/);
});

test('an import refuses a family that torchtitan lacks', t => {
	const message = /is for qwen2, but for torchtitan ckptop converts only llama, qwen3, qwen3_moe, deepseek_v3/;
	t.throws(() => imported(nativeFixture('megatron-qwen2'), 'torchtitan-0.4'), {message});
});
