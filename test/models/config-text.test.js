// Python tells 6.0 from 6, and has NaN and long integers. A rewritten config must keep all that JavaScript loses.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {familyFixture, modelDirectory, planned} from '../helpers/models.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {withMembers} from '#source/formats/codecs/json.js';

const delicate = '"section": {"float": 6.0, "long": 12345678901234567891, "limits": [0.0, Infinity, NaN]}';
const withDelicate = settings => JSON.stringify(settings).replace('{', `{${delicate}, `);
const compact = text => text.replaceAll(/\s/g, '');

test('a changed member keeps its type, and the text of all in it that is equal', t => {
	const old = '{"same": 1e-05, "float": 16.0, "integer": 8, "nested": {"same": [2.0], "float": 1.0}}';
	const changes = {same: 1e-5, float: 32, integer: 16, nested: {same: [2], float: 3}, absent: undefined};
	const expected = '{"same":1e-05,"float":32.0,"integer":16,"nested":{"same":[2.0],"float":3.0}}';
	t.is(compact(withMembers(old, changes)), expected);
});

test('repairs and the removal of local paths leave other settings as they are', async t => {
	const {tensors, config} = familyFixture('LlamaForCausalLM');
	const source = modelDirectory(t, tensors, withDelicate({...config, vocab_size: 90, _name_or_path: '/home/me'}), {
		'tokenizer_config.json': withDelicate({name_or_path: '/home/me'}),
	});
	const {textOf} = await planned(t, source);
	for (const name of ['config.json', 'tokenizer_config.json']) {
		t.true(textOf(name).includes(delicate));
		t.false(textOf(name).includes('/home/me'));
	}
});

const factors = prefix => ({
	[`${prefix}.to_q.lora_A.weight`]: f32([1, 2], [1, 2]),
	[`${prefix}.to_q.lora_B.weight`]: f32([2, 1], [3, 4]),
});

test('an adapter\'s alpha stays a float when it is exported, and when an exact mean doubles it', async t => {
	const adapter = () => makeTree(t, {
		'adapter_config.json': '{"peft_type": "LORA", "r": 1, "lora_alpha": 16.0, "lora_dropout": 0.0}',
		'adapter_model.safetensors': safetensors(factors('base_model.model')),
	});
	const settingsAfter = async (...words) => {
		const out = path.join(makeTree(t), 'out');
		await ckptopJson([...words, out]);
		return compact(fs.readFileSync(path.join(out, 'adapter_config.json'), 'utf8'));
	};

	t.regex(await settingsAfter('export', '--adapter-only', adapter()), /"r":1,"lora_alpha":16\.0,"lora_dropout":0\.0/);
	const mean = await settingsAfter('average', adapter(), adapter(), '--output');
	t.regex(mean, /"r":2,"lora_alpha":32\.0,"lora_dropout":0\.0/);
});

test('an exact mean of diffusers\' adapters keeps the floats in their settings', async t => {
	const name = 'pytorch_lora_weights.safetensors';
	const metadata = {lora_adapter_metadata: '{"unet.r": 1, "unet.lora_alpha": 4.0, "unet.lora_dropout": 0.0}'};
	const inputs = [0, 1].map(() => makeTree(t, {[name]: safetensors(factors('unet'), metadata)}));
	const out = path.join(makeTree(t), 'out');
	await ckptopJson(['average', ...inputs, '--output', out]);
	t.regex(fs.readFileSync(path.join(out, name), 'latin1'), /lora_alpha\\": 8\.0,.*lora_dropout\\": 0\.0/);
});
