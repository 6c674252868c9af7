import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {fixturePath, namesOf, verify} from '../helpers/formats.js';
import {planned} from '../helpers/models.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {openCheckpoint, requireConvertible} from '#source/saves/open.js';

/** A file with one tensor, whose name tells which file was read. */
const holding = (name, value = 1) => safetensors({[name]: f32([1], [value])});
const indexOf = shards => JSON.stringify({weight_map: shards});
const sharded = (index, prefix, name) => ({
	[index]: indexOf({[name]: `${prefix}-00001-of-00001.safetensors`}),
	[`${prefix}-00001-of-00001.safetensors`]: holding(name),
});
const read = (source, options) => namesOf(openCheckpoint(source, options).weights).join(' ');

// The order is that of transformers' _get_resolved_checkpoint_files, and of diffusers' from_pretrained.
const choices = {
	'a single file wins over an index': {
		'model.safetensors': holding('chosen'),
		...sharded('model.safetensors.index.json', 'model', 'other'),
	},
	'a stale index without its shards does no harm': {
		'model.safetensors': holding('chosen'),
		'model.safetensors.index.json': indexOf({other: 'gone.safetensors'}),
	},
	'safetensors shards win over a single .bin': {
		'pytorch_model.bin': holding('other'),
		...sharded('model.safetensors.index.json', 'model', 'chosen'),
	},
	'the plain weights win over a variant': {
		'model.fp16.safetensors': holding('other'),
		'pytorch_model.bin': holding('chosen'),
	},
	'in diffusers, an index wins over a single file': {
		'diffusion_pytorch_model.safetensors': holding('other'),
		...sharded('diffusion_pytorch_model.safetensors.index.json', 'diffusion_pytorch_model', 'chosen'),
	},
	'the file that the config names wins over all': {
		'config.json': '{"transformers_weights": "final.safetensors"}',
		'final.safetensors': holding('chosen'),
		'model.safetensors': holding('other'),
	},
	'the file that the config names wins over a .bin': {
		'config.json': '{"transformers_weights": "final.safetensors"}',
		'final.safetensors': holding('chosen'),
		'pytorch_model.bin': holding('other'),
	},
};

for (const [title, files] of Object.entries(choices)) {
	test(`${title}, and a warning says that there are two`, t => {
		const {weights, problems, warnings} = openCheckpoint(makeTree(t, files));
		t.deepEqual([namesOf(weights), problems], [['chosen'], []]);
		t.regex(warnings[0], /Took the weights in \S+\. The directory also has \S+, which `\{key\}` picks/);
	});
}

test('an export\'s config no longer names the source\'s weights file', async t => {
	const source = makeTree(t, {
		'config.json': '{"transformers_weights": "final.safetensors", "eps": 1.0}',
		'final.safetensors': holding('chosen'),
		'model.safetensors': holding('other'),
	});
	const {textOf} = await planned(t, source, {});
	t.is(textOf('config.json'), '{\n  "eps": 1.0\n}\n');
});

test('another set is picked by its variant, by its file\'s name, or by pointing at one of its files', t => {
	const source = makeTree(t, {
		'model.safetensors': holding('plain'),
		...sharded('model.safetensors.index.fp16.json', 'model.fp16', 'half'),
	});
	t.is(read(source, {key: 'fp16'}), 'half');
	t.is(read(source, {key: 'model.safetensors.index.fp16.json'}), 'half');
	t.is(read(path.join(source, 'model.fp16-00001-of-00001.safetensors')), 'half');
});

test('a variant on its own is read, and without its index it is incomplete', t => {
	const index = 'model.safetensors.index.fp16.json';
	const source = makeTree(t, sharded(index, 'model.fp16', 'half'));
	t.like(openCheckpoint(source), {problems: [], warnings: [], weightsFile: index});
	fs.rmSync(path.join(source, index));
	t.like(openCheckpoint(source).problems[0], {status: 'incomplete', file: path.join(source, index)});
});

test('a diffusers save is read from its subfolders, and all of them are verified', async t => {
	const folder = (name, value) => ({
		[`checkpoint-5/${name}/config.json`]: JSON.stringify({_class_name: name}),
		[`checkpoint-5/${name}/diffusion_pytorch_model.safetensors`]: holding(name, value),
	});
	const anyArchive = fs.readFileSync(fixturePath('torch-cuda/model.pt'));
	const files = {...folder('ema', Number.NaN), ...folder('unet', 1), 'checkpoint-5/random_states_0.pkl': anyArchive};
	const source = path.join(makeTree(t, files), 'checkpoint-5');
	const {weights, sideFiles} = openCheckpoint(source);
	t.deepEqual(namesOf(weights), ['unet']);
	t.is(sideFiles.find(({name}) => name === 'config.json').path, path.join(source, 'unet/config.json'));
	t.is(read(source, {key: 'ema'}), 'ema');
	t.like(await verify(source), {status: 'non-finite'});

	fs.rmSync(path.join(source, 'ema/diffusion_pytorch_model.safetensors'));
	t.like(openCheckpoint(source).problems[0], {status: 'incomplete'});
});

test('a config beside a single file is used only if it describes a model that has no other weights', t => {
	const configsOf = files => {
		const directory = makeTree(t, {'final.safetensors': holding('w'), ...files});
		return namesOf(openCheckpoint(path.join(directory, 'final.safetensors')).sideFiles);
	};

	t.deepEqual(configsOf({'config.json': '{"model_type": "llama"}'}), ['config.json']);
	t.deepEqual(configsOf({'config.json': '{"learning_rate": 0.1}'}), []);
	t.deepEqual(configsOf({'config.json': '{"model_type": "llama"}', 'model.safetensors': holding('w')}), []);
});

const torchFile = name => fixturePath(`torch-variants/${name}.pt`);

for (const [name, tensor] of Object.entries({
	'nan-module': '0.bias',
	'nan-bare': 'the saved tensor',
	'nan-complex': 'w',
	'nan-sparse': 'w',
	'nan-list': 'cache',
})) {
	test(`the NaN in ${name}.pt is found`, async t => {
		t.like(await verify(torchFile(name)), {status: 'non-finite', problems: [{tensor}]});
	});
}

test('legacy files with rare dtypes are sound, and refused as unsupported', t => {
	for (const name of ['legacy-complex', 'legacy-quantised', 'nan-module']) {
		const checkpoint = openCheckpoint(torchFile(name));
		t.deepEqual(checkpoint.problems, []);
		t.throws(() => requireConvertible(checkpoint), {code: 'unsupported-layout'});
	}
});

test('numbers are read from NumPy scalars and tensors, and a callback\'s NaN score is no damage', t => {
	const {scalars, otherTensors} = openCheckpoint(torchFile('metrics'));
	t.like(Object.fromEntries(scalars()), {val_loss: 0.25, epoch: 3, accuracy: 0.5});
	t.deepEqual(namesOf(otherTensors), ['accuracy']);
});
