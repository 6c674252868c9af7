// No writer replaces a run, a resumable save in a run, or a pin.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {averageWithItself} from '../helpers/average.js';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {copyFixture, writeSave} from '../helpers/saves.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';

const model = fixture('hf-bin').source;
const trainerSave = 'hf-trainer/run/checkpoint-3';

const writers = {
	export: destination => ['export', model, destination],
	average: destination => averageWithItself(model, destination),
	reshard: destination => ['reshard', fixture('sharded').source, destination, '--world-size', 1],
	'export in parts': destination => ['export', model, destination, '--save-plan', '--parts', 1],
};

/** A new directory with a copy of each fixture in `layout`, by its name there. */
function homeWith(t, layout) {
	const home = makeTree(t);
	for (const [name, source] of Object.entries(layout)) {
		copyFixture(source, path.join(home, name));
	}

	return home;
}

async function isSpared(t, home, words, reason) {
	const before = snapshot(home);
	const {code, stdout} = await ckptop([...words, '--overwrite', '--json'], {cwd: home});
	t.is(code, 1);
	t.is(JSON.parse(stdout).code, 'not-replaceable');
	t.regex(JSON.parse(stdout).message, reason);
	t.deepEqual(snapshot(home), before);
}

const runsOfOneSave = {
	Megatron: 'native/megatron-qwen2/run',
	DeepSpeed: 'deepspeed-zero1/run',
	verl: 'dtensor-verl/run',
	'the Trainer': 'hf-trainer/run',
	accelerate: 'dcp-accelerate/checkpoints',
	'a loop that shards': 'sharded/run/checkpoints',
};

for (const [trainer, run] of Object.entries(runsOfOneSave)) {
	test(`a run of ${trainer} with one save is not replaced`, async t => {
		await isSpared(t, homeWith(t, {out: run}), writers.export('out'), /is a run/);
	});
}

test('a run is known by its tracker, whatever its save is called', async t => {
	const home = homeWith(t, {'out/warm': 'deepspeed-zero1/run/global_step2'});
	fs.writeFileSync(path.join(home, 'out/latest'), 'warm');
	await isSpared(t, home, writers.export('out'), /is a run/);
	await isSpared(t, home, writers.export('out/warm'), /can resume/);
});

for (const [name, words] of Object.entries(writers)) {
	test(`${name} replaces neither a save in a run nor its pin`, async t => {
		const home = homeWith(t, {'run/checkpoint-3': trainerSave});
		await ckptopJson(['pin', 'run/checkpoint-3', '--kept-dir', 'archive'], {cwd: home});
		await isSpared(t, home, words('run/checkpoint-3'), /can resume/);
		await isSpared(t, home, words('archive/checkpoint-3'), /is a pin/);
	});
}

const partsOfRuns = {
	'a file of a save': [{'run/checkpoint-3': trainerSave}, 'run/checkpoint-3/model.safetensors'],
	'a role of a save': [{run: 'dtensor-verl/run'}, 'run/global_step_2/critic'],
	'a save whose optimizer is among its weights': [{'run/step_2': 'dcp-fsdp2/step_2'}, 'run/step_2'],
	'a save with a name of its own': [{run: 'hf-trainer/run', 'run/interrupted': trainerSave}, 'run/interrupted'],
	'a save that is written again and again': [{'run/last': trainerSave}, 'run/last'],
	'weights with their optimizer beside them': [{
		'run/model_step_4.safetensors': `${trainerSave}/model.safetensors`,
		'run/opt_step_4.pt': `${trainerSave}/optimizer.pt`,
	}, 'run/model_step_4.safetensors'],
};

for (const [title, [layout, destination]] of Object.entries(partsOfRuns)) {
	test(`${title} is not replaced`, async t => {
		await isSpared(t, homeWith(t, layout), writers.export(destination), /can resume/);
	});
}

test('redist does not replace the dataloader state of a save', async t => {
	const home = homeWith(t, {'run/checkpoint-3': trainerSave});
	const words = ['redist', fixture('energon-megatron').source, 'run/checkpoint-3', '--new-world-size', 1];
	await ckptopJson(words, {cwd: home});
	await isSpared(t, home, words, /can resume/);
});

test('a file that holds a whole save is not replaced, nor one too damaged to tell', async t => {
	const home = homeWith(t, {'run/ckpt.pt': 'torch-wrapped/last.pt'});
	const words = [...writers.export('run/ckpt.pt'), '--to', 'torch'];
	await isSpared(t, home, words, /can resume/);
	fs.truncateSync(path.join(home, 'run/ckpt.pt'), 100);
	await isSpared(t, home, words, /can resume/);
});

test('a save is not replaced through a link to it, or through the run\'s link to it', async t => {
	const home = homeWith(t, {'run/checkpoint-3': trainerSave, 'big/moved': trainerSave});
	fs.symlinkSync('run/checkpoint-3', path.join(home, 'out'));
	fs.symlinkSync('../big/moved', path.join(home, 'run/checkpoint-6'));
	await isSpared(t, home, writers.export('out'), /can resume/);
	await isSpared(t, home, writers.export('run/checkpoint-6'), /can resume/);
});

test('a pin of weights only is not replaced: whole, in part, by a link, or with a damaged record', async t => {
	const home = homeWith(t, {'run/checkpoint-3': trainerSave});
	fs.rmSync(path.join(home, 'run/checkpoint-3/optimizer.pt'));
	await ckptopJson(['pin', 'run/checkpoint-3', '--kept-dir', 'archive'], {cwd: home});
	fs.symlinkSync('archive/checkpoint-3', path.join(home, 'out'));
	await isSpared(t, home, writers.export('out'), /is a pin/);
	await isSpared(t, home, writers.export('archive/checkpoint-3/model.safetensors'), /a part of the pin/);

	for (const name of fs.readdirSync(path.join(home, 'archive/.ckptop-pins'))) {
		fs.truncateSync(path.join(home, 'archive/.ckptop-pins', name), 10);
	}

	await isSpared(t, home, writers.export('archive/checkpoint-3'), /is a pin/);
});

test('a pin in a run\'s folder of a shared kept directory is not replaced, nor one with no record', async t => {
	const home = makeTree(t);
	const pinIn = async run =>
		ckptopJson(['pin', writeSave(path.join(home, run), 1), '--kept-dir', 'all'], {cwd: home});
	await pinIn('a');
	const {dst} = await pinIn('b');
	await isSpared(t, home, writers.export(dst), /is a pin/);
	await isSpared(t, home, writers.export(path.dirname(dst)), /holds the pin/);

	writeSave(path.join(home, 'a-kept'), 1);
	await isSpared(t, home, writers.export('a-kept/micro_1'), /is a pin/);
});

test('our own outputs are replaced, even under the name of a save or beside one', async t => {
	const home = homeWith(t, {'run/checkpoint-3': trainerSave});
	copyFixture('native/megatron-qwen2/model', path.join(home, 'qwen'));
	for (const words of [
		writers.export('exports/checkpoint-3'),
		writers.reshard('recut/micro_2'),
		writers.reshard('run/recut'),
		writers.export('run/checkpoint-3/bf16'),
		['export', 'qwen', 'import', '--to', 'megatron'],
	]) {
		/* eslint-disable no-await-in-loop -- Commands run one at a time. */
		await ckptopJson(words, {cwd: home});
		t.like(await ckptop([...words, '--overwrite'], {cwd: home}), {code: 0});
		/* eslint-enable no-await-in-loop */
	}
});
