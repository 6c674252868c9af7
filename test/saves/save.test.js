// Whether a verdict covers the whole save.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {inTurn, verdictOf} from '../faults/helpers/in-process.js';
import {f32, safetensors} from '../helpers/safetensors.js';
import {copyOfFixture, fixture} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {saveAround} from '#source/saves/save.js';

const fixtureFile = (name, file = '') => fs.readFileSync(path.join(fixture(name).source, file));
const torchWeights = fixtureFile('torch-cuda');
const torchOptimizer = fixtureFile('hf-trainer', 'optimizer.pt');
const torchState = fixtureFile('hf-trainer', 'scheduler.pt');
const weights = safetensors({w: f32([2], [1, 2])});

function dcpFiles(folder) {
	const names = fs.readdirSync(fixture('dcp-flat').source);
	return Object.fromEntries(names.map(name => [`${folder}/${name}`, fixtureFile('dcp-flat', name)]));
}

function saveOf(t, name, files) {
	const save = path.join(makeTree(t), name);
	writeTree(save, files);
	return save;
}

const trainerSave = {
	'model.safetensors': weights,
	'pytorch_model_fsdp.bin': torchWeights,
	'optimizer.bin': torchOptimizer,
	'scheduler.pt': torchState,
	'custom_checkpoint_0.pkl': torchState,
	'config.json': '{"model_type": "homemade"}',
	'tokenizer.json': '{"model": {"vocab": {"a": 0, "b": 1, "c": 2}}}',
	'trainer_state.json': '{"global_step": 4}',
};

const saves = [
	['the Trainer under FSDP', 'checkpoint-4', trainerSave],
	['verl\'s Megatron back end', 'global_step_4', {
		'actor/model/huggingface/model.safetensors': weights,
		'actor/ckpt_contents.json': '{"model": {}}',
		...dcpFiles('actor/optimizer/dist_ckpt'),
		...dcpFiles('actor/extra/dist_ckpt'),
		'data.pt': torchState,
	}],
	['a script of diffusers', 'checkpoint-4', {
		'unet/diffusion_pytorch_model.safetensors': weights,
		'unet_ema/diffusion_pytorch_model.safetensors': weights,
		'unet_ema/config.json': '{"decay": 0.999}',
		'optimizer.bin': torchOptimizer,
		'random_states_0.pkl': torchState,
	}],
];

for (const [trainer, name, files] of saves) {
	test.serial(`a save of ${trainer} is resumable, and not ok once any one file is cut short`, async t => {
		const save = saveOf(t, name, files);
		t.like(await verdictOf(save), {status: 'ok', resumable: true, lacks: [], unchecked: []});
		await inTurn(Object.entries(files), async ([file, content]) => {
			writeTree(save, {[file]: content.slice(0, content.length / 2)});
			const {status, resumable, message} = await verdictOf(save);
			t.deepEqual({status, resumable}, {status: 'incomplete', resumable: false}, `with ${file} cut`);
			t.true(message.includes(path.basename(file)), `${message} does not name ${file}`);
			writeTree(save, {[file]: content});
		});
	});
}

test.serial('a flipped bit in the critic makes the whole step corrupt, and the message names the critic', async t => {
	const {source} = copyOfFixture(t, 'dtensor-verl');
	const name = fs.readdirSync(path.join(source, 'critic')).find(file => file.startsWith('model_'));
	const bytes = fs.readFileSync(path.join(source, 'critic', name));
	// The first storage begins at the next multiple of 64 after its name.
	bytes[(Math.ceil((bytes.indexOf('/data/0') + 11) / 64) * 64)] ^= 1;
	writeTree(source, {[`critic/${name}`]: bytes});

	const {status, message} = await verdictOf(source);
	t.is(status, 'corrupt');
	t.regex(message, new RegExp(`^critic/${name} has a wrong CRC-32`));
	t.like(await verdictOf(source, {quick: true}), {status: 'ok'});
});

test.serial('a step that has lost its actor does not pass for its critic', async t => {
	const {source} = copyOfFixture(t, 'dtensor-verl');
	fs.rmSync(path.join(source, 'actor'), {recursive: true});
	t.like(await verdictOf(source), {status: 'incomplete'});
	t.like(await verdictOf(source, {key: 'critic'}), {status: 'ok'});
	const critic = path.join(source, 'critic');
	t.like(await verdictOf(critic), {status: 'ok'});
	t.is(saveAround(critic, critic), critic, 'That verdict is not stored for the step.');
});

test.serial('a DCP save that a newer one has half overwritten is incomplete', async t => {
	const variants = new URL('../fixtures/dcp-variants/', import.meta.url);
	const save = path.join(makeTree(t), 'checkpoint');
	fs.cpSync(new URL('step-1', variants), save, {recursive: true});
	t.like(await verdictOf(save), {status: 'ok', resumable: true});

	fs.copyFileSync(new URL('step-2/__1_0.distcp', variants), path.join(save, '__1_0.distcp'));
	t.like(await verdictOf(save), {status: 'incomplete', resumable: false});
});

test.serial('the optimizer file beside a weights file is part of its verdict', async t => {
	const run = makeTree(t, {
		'epoch.001.pt': torchWeights,
		'epoch.001.opt.pt': torchOptimizer,
		'epoch.002.pt': torchWeights,
		'epoch.002.opt.pt': torchOptimizer.subarray(0, 999),
		'epoch.003.pt': torchWeights,
	});
	const verdictAt = epoch => verdictOf(path.join(run, `epoch.00${epoch}.pt`));
	t.like(await verdictAt(1), {status: 'ok', resumable: true});
	t.like(await verdictAt(2), {status: 'incomplete', problems: [{file: 'epoch.002.opt.pt'}]});
	t.like(await verdictAt(3), {status: 'ok', resumable: false, lacks: ['optimizer state']});
});

const faults = [
	['the Trainer\'s flag of an unfinished save', {'checkpoint-is-incomplete.txt': ''}, 'incomplete', /still there/],
	['a scheduler file of zeros', {'scheduler.pt': new Uint8Array(999)}, 'corrupt', /scheduler\.pt/],
	['a config that the Trainer cannot parse', {'config.json': '{"a": 1,}'}, 'corrupt', /not valid JSON/],
	['ungathered weights', {'model.safetensors': safetensors({'a.weight': f32([0], [])})}, 'corrupt', /shape \[0]/],
	['a weights file with no tensors', {'model.safetensors': safetensors({})}, 'corrupt', /holds no tensors/],
	['a NaN in a second model', {'model_1.safetensors': safetensors({w: f32([1], [Number.NaN])})}, 'non-finite', /NaN/],
	[
		'an Inf in optimizer state',
		{'optimizer.safetensors': safetensors({'w.exp_avg': f32([1], [Infinity])})},
		'non-finite',
		/1 Inf in the optimizer state/,
	],
];

for (const [fault, files, status, message] of faults) {
	test.serial(`a save with ${fault} is ${status}`, async t => {
		const verdict = await verdictOf(saveOf(t, 'checkpoint-4', {...trainerSave, ...files}));
		t.like(verdict, {status, resumable: false});
		t.regex(verdict.message, message);
	});
}

test.serial('a save that lacks a part which its neighbours have is not resumable', async t => {
	const run = makeTree(t);
	const state = {'model.safetensors': weights, 'optimizer.bin': torchOptimizer, 'random_states_0.pkl': torchState};
	writeTree(path.join(run, 'checkpoint_1'), state);
	t.like(await verdictOf(path.join(run, 'checkpoint_1')), {resumable: true, warnings: []});

	writeTree(path.join(run, 'checkpoint_0'), {...state, 'scheduler.bin': torchState});
	const verdict = await verdictOf(path.join(run, 'checkpoint_1'));
	t.like(verdict, {status: 'ok', resumable: false, lacks: ['scheduler.bin']});
	t.regex(verdict.warnings[0], /unfinished copy: it lacks scheduler\.bin/);
});

test.serial('a layer with no outputs is not taken for one that was never gathered', async t => {
	const tensors = {'head.weight': f32([0, 2], []), 'head.bias': f32([0], []), 'norm.weight': f32([1], [1])};
	t.like(await verdictOf(saveOf(t, 'model', {'model.safetensors': safetensors(tensors)})), {status: 'ok'});
});

test.serial('an adapter with no tensors is corrupt', async t => {
	const save = saveOf(t, 'adapter', {'adapter_model.safetensors': safetensors({}), 'adapter_config.json': '{}'});
	t.like(await verdictOf(save), {status: 'corrupt', problems: [{file: 'adapter_model.safetensors'}]});
});

test.serial('files with no role are listed as unchecked, and do not change the verdict', async t => {
	const save = saveOf(t, 'checkpoint-4', {...trainerSave, 'eval/results.json': '{', 'other.pt': ''});
	const unchecked = ['eval/results.json', 'other.pt'];
	t.like(await verdictOf(save), {status: 'ok', resumable: true, step: 4, unchecked});
});

test.serial('a final model beside its run\'s saves does not vouch for them', async t => {
	const run = makeTree(t, {'model.safetensors': weights, 'checkpoint-4/model.safetensors': ''});
	const {status, warnings} = await verdictOf(run);
	t.is(status, 'ok');
	t.regex(warnings[0], /is also a run.*not checkpoint-4\. `ckptop latest /);
});

test.serial('the statistics of fused experts are also given for each expert', async t => {
	const tensors = {'mlp.experts.down_proj': f32([3, 1, 2], [3, 4, 0, 0, -1, 0]), 'conv.weight': f32([1, 1, 1], [2])};
	const {statistics} = await verdictOf(saveOf(t, 'model', {'model.safetensors': safetensors(tensors)}));
	const {experts, dtype} = statistics['mlp.experts.down_proj'];
	t.deepEqual(experts.map(({norm, max_abs: largest}) => [norm, largest]), [[5, 4], [0, 0], [1, 1]]);
	t.is(dtype, 'F32');
	t.is(statistics['conv.weight'].experts, undefined);
});

test.serial('a save of accelerate does not resume without each of its models and registered objects', async t => {
	const files = {
		'model.safetensors': weights,
		'model_1.safetensors': weights,
		'optimizer.bin': torchOptimizer,
		'optimizer_1.bin': torchOptimizer,
		'custom_checkpoint_0.pkl': torchState,
		'custom_checkpoint_1.pkl': torchState,
		'random_states_0.pkl': torchState,
	};
	const sibling = saveOf(t, 'checkpoint_0', files);
	const save = path.join(path.dirname(sibling), 'checkpoint_1');
	await inTurn(Object.keys(files), async name => {
		writeTree(save, files);
		fs.rmSync(path.join(save, name));
		const {resumable} = await verdictOf(save);
		t.is(resumable === true, name === 'random_states_0.pkl', `without ${name}`);
	});
});
