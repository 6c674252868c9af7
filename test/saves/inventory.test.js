import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {allFixtures} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {signsOfPartialCopy} from '#source/saves/half-copied.js';
import {carriedRecord, modelFilesOf, strangersOf, takeInventory} from '#source/saves/inventory.js';
import {enclosingSave} from '#source/saves/names.js';
import {locateCheckpoint} from '#source/saves/open.js';

const empty = (...names) => Object.fromEntries(names.map(name => [name, '']));
const namesOf = files => files.map(({name}) => name).toSorted();
const strangersIn = directory => namesOf(strangersOf(takeInventory(directory)));

test('every file that a real framework wrote has a role', t => {
	for (const {source} of allFixtures()) {
		t.deepEqual(strangersIn(enclosingSave(locateCheckpoint(source).path)), [], `in ${source}`);
	}
});

test('look-alikes, an adapter, other weights and subfolders are strangers, at any depth', t => {
	const strangers = [
		'README.md',
		'a/b/c/d/e/f/g/results.json',
		'adapter_model.safetensors',
		'data.pt',
		'model/model.safetensors',
		'modeling_notes.py',
		'pytorch_model.bin',
		'scheduler_sweep.csv',
		'tokenizer_notes.txt',
	];
	const directory = makeTree(t, empty('model.safetensors', 'config.json', 'tokenizer.json', ...strangers));
	fs.symlinkSync('nowhere', path.join(directory, 'vocab.json'));
	t.deepEqual(strangersIn(directory), [...strangers, 'vocab.json']);
});

test('a trainer\'s own names are strangers in an export that is only named like its save', t => {
	const names = ['model.safetensors', 'data.pt', 'adapter/adapter_model.safetensors'];
	const root = makeTree(t, empty(...names.map(name => `global_step_4/${name}`), 'step-4/__0_0.distcp'));
	writeTree(root, {'step-4/metadata.json': '{"author": "me"}'});
	t.deepEqual(strangersIn(path.join(root, 'global_step_4')), ['adapter/adapter_model.safetensors', 'data.pt']);
	t.deepEqual(strangersIn(path.join(root, 'step-4')), ['metadata.json']);
});

test('an index says which files are the weights', t => {
	const model = makeTree(t, {
		'model.safetensors.index.json': JSON.stringify({weight_map: {a: 'part.safetensors'}}),
		...empty('part.safetensors', 'model-00001-of-00002.safetensors'),
	});
	t.deepEqual(strangersIn(model), ['model-00001-of-00002.safetensors']);

	const sharded = makeTree(t, {
		'manifest.json': JSON.stringify({format: 'sharded', files: {'weights_rank0.safetensors': {}}}),
		...empty('weights_rank0.safetensors', 'weights_rank1.safetensors', 'model.safetensors'),
	});
	t.deepEqual(strangersIn(sharded), ['model.safetensors', 'weights_rank1.safetensors']);
});

test('a lone file of any name is weights only in a folder that is named like a save', t => {
	const root = makeTree(t, empty('step_5/net.pt', 'results_step_5/predictions.pt', 'results_step_5/notes.md'));
	const results = path.join(root, 'results_step_5');
	t.deepEqual(strangersIn(path.join(root, 'step_5')), []);
	t.deepEqual(strangersIn(results), ['notes.md', 'predictions.pt']);
	t.deepEqual(namesOf(modelFilesOf(takeInventory(results), results)), ['notes.md']);
});

test('custom code is what the config names, and what that imports', t => {
	const directory = makeTree(t, {
		'config.json': JSON.stringify({auto_map: {AutoModel: 'modeling_tiny.Tiny'}}),
		'modeling_tiny.py': 'import torch\nfrom .rope import rotate\n',
		'rope.py': 'from . import kernels\n',
		...empty('model.safetensors', 'kernels.py', 'train.py'),
	});
	t.deepEqual(strangersIn(directory), ['train.py']);
});

test('an export takes all but weights, training state, logs and other saves', t => {
	const taken = ['1_Dense/config.json', '1_Dense/model.safetensors', 'config.json', 'notes.md', 'speakers.pt'];
	const left = ['model.safetensors', 'pytorch_model.bin', 'optimizer.pt', 'trainer_state.json', 'ema_optimizer.pt'];
	const ofTheRun = ['checkpoint-4/config.json', 'runs/a/events.out.tfevents.1', '.git/HEAD', 'onnx/model.onnx'];
	const directory = makeTree(t, {'modules.json': '[{"path": "1_Dense"}]', ...empty(...taken, ...left, ...ofTheRun)});
	t.deepEqual(namesOf(modelFilesOf(takeInventory(directory), directory)), [...taken, 'modules.json'].toSorted());
});

test('a stranger that was carried into an output has a role there until it is changed', t => {
	const directory = makeTree(t, {'model.safetensors': '', 'notes.md': 'a'});
	const record = carriedRecord(modelFilesOf(takeInventory(directory), directory));
	writeTree(directory, {[record.name]: record.text});
	t.deepEqual(strangersIn(directory), []);
	writeTree(directory, {'notes.md': 'a, and more'});
	t.deepEqual(strangersIn(directory), ['notes.md']);
});

test('a save that is a file includes the optimizer of its step', t => {
	const run = makeTree(t, empty('model_step_4.pt', 'opt_step_4.pt', 'opt_step_8.pt'));
	const {files} = takeInventory(path.join(run, 'model_step_4.pt'));
	t.like(files, [{name: 'model_step_4.pt', role: 'weights'}, {name: 'opt_step_4.pt', role: 'optimizer'}]);
	t.is(files.length, 2);
});

function signsOf(run, name) {
	const saves = fs.readdirSync(run).map(save => takeInventory(path.join(run, save)));
	return signsOfPartialCopy(takeInventory(path.join(run, name)), saves);
}

test('a copier\'s temporary file, and a part that all other saves have, are signs of an unfinished copy', t => {
	const run = makeTree(t, empty(
		'step_1/model.safetensors',
		'step_1/optimizer.pt',
		'step_2/model.safetensors',
		'step_2/.optimizer.pt.Ab3xYz',
	));
	t.deepEqual(signsOf(run, 'step_1'), []);
	t.regex(signsOf(run, 'step_2').join('\n'), /holds \.optimizer\.pt\.Ab3xYz.*\nit lacks optimizer\.pt/);
});

test('a file that is mostly a hole is a sign too, but one that a filesystem compressed is not', t => {
	const size = 2 ** 20;
	const run = makeTree(t, {'step_1/model.safetensors': 'x'.repeat(size), 'step_2/model.safetensors': 'x'});
	fs.truncateSync(path.join(run, 'step_2/model.safetensors'), size);
	const allocatingLittle = name => {
		const inventory = takeInventory(path.join(run, name));
		return {...inventory, files: inventory.files.map(file => ({...file, allocatedBytes: 4096}))};
	};

	t.deepEqual(signsOfPartialCopy(allocatingLittle('step_1'), []), []);
	t.deepEqual(signsOfPartialCopy(allocatingLittle('step_2'), []), ['most of model.safetensors was never written']);
});

for (const weights of ['pytorch_model_fsdp_0/__0_0.distcp', 'pytorch_model/mp_rank_00_model_states.pt']) {
	test(`a model that was merged beside ${weights} is a stranger, and one of diffusers is not`, t => {
		const own = [weights, 'random_states_0.pkl', 'unet/diffusion_pytorch_model.safetensors'];
		const save = makeTree(t, empty(...own, 'merged/model.safetensors'));
		t.deepEqual(strangersIn(save), ['merged/model.safetensors']);
	});
}

test('of two DeepSpeed folders beside a trainer_state.json, the one that `latest` does not name is a stranger', t => {
	const [older, newer] = [1, 2].map(step => `global_step${step}/mp_rank_00_model_states.pt`);
	t.deepEqual(strangersIn(makeTree(t, empty('trainer_state.json', newer))), []);
	const directory = makeTree(t, {...empty('trainer_state.json', older, newer), latest: 'global_step2'});
	t.deepEqual(strangersIn(directory), [older]);
});
