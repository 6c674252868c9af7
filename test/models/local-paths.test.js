import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson} from '../helpers/cli.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';

const readJson = (...parts) => JSON.parse(fs.readFileSync(path.join(...parts), 'utf8'));

test('an export has no path that older transformers recorded, and keeps a Hub id', async t => {
	const root = makeTree(t, {
		'in/model.safetensors': safetensors({a: f32([1], [1])}),
		'in/config.json': JSON.stringify({
			_name_or_path: '/data/base',
			text_config: {_name_or_path: '/data/text'},
			vision_config: {_name_or_path: 'lab/vision'},
		}),
		'in/tokenizer_config.json': JSON.stringify({name_or_path: '/data/base', sep_token: '/'}),
	});
	await ckptopJson(['export', 'in', 'out'], {cwd: root});
	const config = readJson(root, 'out/config.json');
	t.false('_name_or_path' in config);
	t.deepEqual([config.text_config, config.vision_config], [{}, {_name_or_path: 'lab/vision'}]);
	t.deepEqual(readJson(root, 'out/tokenizer_config.json'), {sep_token: '/'});
});

test('an adapter names a base from the Hugging Face cache by its id', async t => {
	const factor = name => [`base_model.model.q.${name}.weight`, f32([1, 1], [1])];
	const root = makeTree(t, {
		'hub/models--lab--tiny/refs/main': 'abc',
		'hub/models--lab--tiny/snapshots/abc/model.safetensors': safetensors({'q.weight': f32([1, 1], [1])}),
		'in/adapter_model.safetensors': safetensors(Object.fromEntries([factor('lora_A'), factor('lora_B')])),
		'in/adapter_config.json': JSON.stringify({peft_type: 'LORA', r: 1, lora_alpha: 1, target_modules: ['q']}),
	});
	const env = {HF_HUB_CACHE: path.join(root, 'hub')};
	await ckptopJson(['export', 'in', 'out', '--adapter-only', '--base', 'lab/tiny'], {cwd: root, env});
	t.like(readJson(root, 'out/adapter_config.json'), {base_model_name_or_path: 'lab/tiny'});
});
