import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control} from '../helpers/engine.js';
import {
	averaged, countingUp, exported, familyFixture, familyNames, modelDirectory, planned, renamed, stateDict,
} from '../helpers/models.js';
import {readModel} from '../helpers/safetensors.js';
import {sha256, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {diffCheckpoints} from '#source/models/examine/diff.js';
import {openCheckpoint} from '#source/saves/open.js';

const weightsHash = ({out}) => snapshot(out)['model.safetensors'];
const llama = familyFixture('LlamaForCausalLM');
const llamaNames = Object.keys(llama.tensors).toSorted();
const deepseek = familyFixture('DeepseekV3ForCausalLM');

for (const className of familyNames) {
	const {tensors, config, saved, index, shard_bytes: maxShardSize, float32, base} = familyFixture(className);

	test(`${className} is written as save_pretrained writes it, and no rule runs twice`, async t => {
		const source = stateDict(t, tensors, config);
		const first = await exported(t, source);
		t.is(weightsHash(first), saved);
		t.deepEqual(first.warnings, []);
		t.like(first.details.mapping, {class: className, exact: true, layout: 'default'});

		// As a state dict, it has only its names to show that the rules have run.
		const again = await planned(t, {...openCheckpoint(first.out), format: 'torch'});
		t.deepEqual(again.names, Object.keys(readModel(first.out)).toSorted());
		t.regex(again.details.mapping.summary, /names unchanged$/);

		const sharded = await planned(t, source, {maxShardSize});
		t.is(sha256(sharded.textOf('model.safetensors.index.json')), index);

		const {headers} = await planned(t, source, {dtype: 'BF16'});
		t.deepEqual(Object.keys(headers).filter(name => headers[name].dtype === 'F32').toSorted(), float32);
	});

	if (base) {
		test(`${className} takes the names of its base, from the index alone`, async t => {
			const source = stateDict(t, tensors, config);
			const {names} = await planned(t, source);
			const baseNames = names.map(name => name.replace(...base.replaced));
			const places = Object.fromEntries(baseNames.map(name => [name, 'absent.safetensors']));
			const directory = makeTree(t, {
				'config.json': JSON.stringify(config),
				'model.safetensors.index.json': JSON.stringify({weight_map: places}),
			});
			const tuned = await exported(t, source, {config: directory});
			t.is(weightsHash(tuned), base.saved);
			const again = await planned(t, tuned.out);
			t.deepEqual(again.names, Object.keys(places).toSorted());
		});
	}
}

test('a base with fused experts keeps them fused, even from a source that has them split', async t => {
	const fused = modelDirectory(t, deepseek.tensors, deepseek.config);
	const split = await exported(t, stateDict(t, deepseek.tensors, deepseek.config));
	const {out} = await exported(t, split.out, {config: fused});
	t.deepEqual(readModel(out), deepseek.tensors);
});

test('a model directory keeps its names, with a warning if a new model would have others', async t => {
	const source = modelDirectory(t, deepseek.tensors, deepseek.config);
	const kept = await planned(t, source);
	t.deepEqual(kept.names, Object.keys(deepseek.tensors).toSorted());
	t.regex(kept.warnings[0], /names are kept.*{config}/);
	t.is(weightsHash(await exported(t, source, {config: path.join(source, 'config.json')})), deepseek.saved);
});

test('a state dict and its export compare equal and average to that export, though only one has a config', async t => {
	const {tensors, config, saved} = familyFixture('Kimi_K25ForConditionalGeneration');
	const source = stateDict(t, tensors, config);
	const {out} = await exported(t, source);
	fs.rmSync(path.join(source.path, 'config.json'));
	const bare = {...source, sideFiles: []};
	t.like(await diffCheckpoints([bare, openCheckpoint(out)], {}, control), {equal: true});
	t.is(weightsHash(await averaged(t, [bare, out], {dtype: 'same'})), saved);
});

test('a dry run says what is split and dropped', async t => {
	const config = {...deepseek.config, tie_word_embeddings: true, num_nextn_predict_layers: 0};
	const {details: {mapping}, lines} = await planned(t, stateDict(t, deepseek.tensors, config));
	t.like(mapping, {family: 'deepseek_v3', split: 6, renamed: 0, dropped: [{name: 'lm_head.weight', reason: 'tied'}]});
	t.deepEqual(lines, [
		'DeepseekV3ForCausalLM: 6 split, 1 tied and stored once.',
		'  split model.layers.*.mlp.experts.down_proj -> model.layers.*.mlp.experts.*.down_proj.weight',
		'  split model.layers.*.mlp.experts.gate_up_proj -> model.layers.*.mlp.experts.*.gate_proj.weight, '
		+ 'model.layers.*.mlp.experts.*.up_proj.weight',
		'  dropped lm_head.weight (tied)',
	]);
});

test('two weights that would get one name are refused', async t => {
	const {tensors, config} = familyFixture('BertForMaskedLM');
	const both = {...tensors, 'bert.embeddings.LayerNorm.gamma': tensors['bert.embeddings.LayerNorm.weight']};
	const base = modelDirectory(t, tensors, config);
	await t.throwsAsync(planned(t, stateDict(t, both, config), {config: base}), {code: 'duplicate-name'});
});

test('an unknown class takes the rules of its model type, and custom code or an unknown type takes none', async t => {
	const planWith = async changes => planned(t, stateDict(t, deepseek.tensors, {...deepseek.config, ...changes}));
	const subclass = await planWith({architectures: ['MyModel']});
	t.like(subclass.details.mapping, {class: 'DeepseekV3ForCausalLM', exact: false, split: 6});
	t.regex(subclass.warnings[0], /lacks MyModel.*not promised/);

	const custom = await planWith({architectures: ['MyModel'], auto_map: {AutoModel: 'modeling_mine.MyModel'}});
	const unknown = await planWith({architectures: undefined, model_type: 'constructor'});
	for (const {names, warnings} of [custom, unknown]) {
		t.deepEqual(names, Object.keys(deepseek.tensors).toSorted());
		t.regex(warnings[0], /pass unchanged.*not promised/);
	}
});

test('an unstated tie takes the family\'s default', async t => {
	const hasHead = async (modelType, className) => {
		const config = {model_type: modelType, architectures: [className], vocab_size: 96};
		const {names} = await planned(t, stateDict(t, llama.tensors, config));
		return names.includes('lm_head.weight');
	};

	t.true(await hasHead('llama', 'LlamaForCausalLM'));
	t.false(await hasHead('gemma', 'GemmaForCausalLM'));
	t.true(await hasHead('unheard_of', 'UnheardOf'));
});

test('a lone tied head takes the embedding\'s name, and an absent untied one is refused', async t => {
	const without = name => Object.fromEntries(Object.entries(llama.tensors).filter(([key]) => key !== name));
	const tied = {...llama.config, tie_word_embeddings: true};
	const {names} = await planned(t, stateDict(t, without('model.embed_tokens.weight'), tied));
	t.deepEqual(names, Object.keys(without('lm_head.weight')).toSorted());
	const refusal = {code: 'missing-weight', message: /lack lm_head\.weight.*random/};
	await t.throwsAsync(planned(t, stateDict(t, without('lm_head.weight'), llama.config)), refusal);
});

for (const prefix of ['model.', 'actor.pretrained_model.']) {
	test(`a model under ${prefix} in a training module loses that prefix, and the rest is left out`, async t => {
		const tensors = {...renamed(llama.tensors, name => prefix + name), 'v_head.weight': countingUp([1, 32])};
		const {names, warnings, details} = await planned(t, stateDict(t, tensors, llama.config));
		t.deepEqual(names, llamaNames);
		t.is(details.mapping.stripped_prefix, prefix);
		t.regex(warnings[0], /Left out 1 tensor.*v_head\.weight/);
	});
}

test('two models in one module need --strip-prefix', async t => {
	const under = prefix => renamed(llama.tensors, name => prefix + name);
	const tensors = {...under('policy.'), ...under('ref.')};
	const source = stateDict(t, tensors, llama.config);
	const refusal = {code: 'ambiguous-prefix', message: /{stripPrefix: 'policy\.'}/};
	const {fields} = await t.throwsAsync(planned(t, source), refusal);
	t.deepEqual(fields.prefixes, ['policy.', 'ref.']);
	t.like(await planned(t, source, {stripPrefix: 'ref'}), {names: llamaNames});
	await t.throwsAsync(planned(t, source, {stripPrefix: 'critic.'}), {code: 'prefix-not-found'});
});

test('a wrapper around a model that the table lacks is named, with the option that strips it', async t => {
	const {warnings} = await planned(t, stateDict(t, renamed(llama.tensors, name => `net.${name}`), {}));
	t.regex(warnings[0], /prefix "net\.".*{stripPrefix: 'net\.'}/);
});

test('a resized vocabulary is written into the config, in the section that has it', async t => {
	const {tensors, config} = familyFixture('Gemma3ForConditionalGeneration');
	const embedding = countingUp([100, 32]);
	const resized = {...tensors, 'model.language_model.embed_tokens.weight': embedding, 'lm_head.weight': embedding};
	const {textOf, warnings, details} = await planned(t, stateDict(t, resized, JSON.stringify(config, undefined, 2)));
	const expected = {...config, text_config: {...config.text_config, vocab_size: 100}};
	t.is(textOf('config.json'), `${JSON.stringify(expected, undefined, 2)}\n`);
	t.deepEqual(warnings, []);
	t.regex(details.repairs[0], /vocab_size.* 100 rows/);
});

test('quantised experts are not split away from their scales', async t => {
	const name = 'model.layers.1.mlp.experts.down_proj';
	const quantised = {dtype: 'F8_E4M3', shape: [4, 32, 12], data: new Uint8Array(4 * 32 * 12)};
	const tensors = {...deepseek.tensors, [name]: quantised, [`${name}_scale_inv`]: countingUp([4, 1, 1])};
	const config = {...deepseek.config, quantization_config: {quant_method: 'fp8'}};
	const {headers, details, warnings} = await planned(t, stateDict(t, tensors, config), {dtype: 'BF16'});
	const dtypes = [name, `${name}_scale_inv`, 'lm_head.weight'].map(each => headers[each].dtype);
	t.deepEqual(dtypes, ['F8_E4M3', 'F32', 'BF16']);
	t.false(details.mapping.exact);
	t.regex(warnings[0], /quantised/);
});
