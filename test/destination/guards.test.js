import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptopJson, refuses} from '../helpers/cli.js';
import {copyOfFixture, fixture, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {copyOf, writingPlan} from '#source/engine/plan.js';
import {requireDisk} from '#source/destination/headroom.js';
import {findStagingHome} from '#source/destination/staging-home.js';
import {parseSize} from '#source/jobs/option-values.js';

test('a dry run writes nothing, and foretells the files exactly', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	const words = ['reshard', source, path.join(out, 'deep'), '--world-size', 2];
	const {files} = await ckptopJson([...words, '--dry-run']);
	t.false(fs.existsSync(out));
	await ckptopJson(words);
	t.deepEqual(files.map(({name}) => name).toSorted(), fs.readdirSync(path.join(out, 'deep')));
	t.deepEqual(files, files.map(({name}) => ({name, bytes: fs.statSync(path.join(out, 'deep', name)).size})));
});

test('a destination that is, holds or lies inside an input is refused, through links too', async t => {
	const {source, home} = copyOfFixture(t, 'sharded');
	fs.symlinkSync(source, path.join(home, 'link'));
	await refuses(t, ['export', source, path.join(home, 'link'), '--overwrite'], /is the input/);
	await refuses(t, ['export', source, path.dirname(source), '--overwrite'], /holds the input/);
	await refuses(t, ['export', path.join(home, 'link'), path.join(source, 'hf')], /lies inside the input/);
});

test('a directory that holds the target of an input\'s link is refused', async t => {
	const {source, out} = copyOfFixture(t, 'hf-trainer');
	fs.mkdirSync(out);
	fs.renameSync(path.join(source, 'model.safetensors'), path.join(out, 'model.safetensors'));
	fs.symlinkSync(path.join(out, 'model.safetensors'), path.join(source, 'model.safetensors'));
	await refuses(t, ['export', source, out, '--overwrite'], /holds the input/);
});

const keepers = {
	'other files': {'notes.txt': 'mine'},
	'a project with a model in it': {'model.safetensors': '', 'train.py': 'mine'},
	'code that is named like side files': {'model.safetensors': '', 'dataloader.py': 'mine', 'tokenizer.py': 'mine'},
	'a run': {latest: 'global_step2', 'global_step1/mp_rank_00_model_states.pt': '', 'global_step2/mp_rank_00_model_states.pt': ''},
	'a checkpoint with another inside it': {'.metadata': '', 'best/.metadata': ''},
};

for (const [title, files] of Object.entries(keepers)) {
	test(`--overwrite does not replace ${title}`, async t => {
		const out = makeTree(t, files);
		const before = snapshot(out);
		await refuses(t, ['export', fixture('hf-bin').source, out, '--overwrite'], /not one checkpoint or export/);
		t.deepEqual(snapshot(out), before);
	});
}

for (const [name, ...words] of [['hf-bin', 'export'], ['deepspeed-zero1', 'reshard'], ['dtensor-verl', 'reshard', '--world-size', 1], ['energon-ranks', 'reshard', '--world-size', 1]]) {
	test(`the ${words[0]} of ${name} replaces itself, but only with --overwrite`, async t => {
		const {source, out} = copyOfFixture(t, name);
		await ckptopJson([...words, source, out]);
		const before = snapshot(out);
		await refuses(t, [...words, source, out], /already exists/);
		await ckptopJson([...words, source, out, '--overwrite']);
		t.deepEqual([snapshot(out), fs.readdirSync(path.dirname(out))], [before, ['result']]);
	});
}

test('among a trainer\'s checkpoints there is a warning, and output is staged outside the run', async t => {
	const {source} = copyOfFixture(t, 'sharded');
	const run = path.dirname(source);
	t.deepEqual(findStagingHome(path.join(run, 'new/deep'), false), {home: path.dirname(run), isAmongCheckpoints: true});
	const {warnings} = await ckptopJson(['export', source, path.join(run, 'hf')]);
	t.regex(warnings[0], /among a trainer's checkpoints/);
});

test('earlier exports are not taken for a trainer\'s checkpoints', t => {
	const exports = makeTree(t);
	writeTree(exports, {'micro_1/model.safetensors': '', 'micro_2/manifest.json': '{"format": "sharded", "resharded_from": {}}'});
	t.deepEqual(findStagingHome(path.join(exports, 'micro_3'), false), {home: exports, isAmongCheckpoints: false});
});

test('the memory floor comes from the environment too, and --allow-large overrides it', async t => {
	const {source, out} = copyOfFixture(t, 'hf-bin');
	const env = {CKPTOP_MEMORY_FLOOR: '900 TiB'};
	await refuses(t, ['export', source, out], /Not enough memory.*floor of 900 TiB/, {env});
	t.like(await ckptopJson(['export', source, out, '--allow-large'], {env}), {dst: out});
});

test('an output that does not fit is refused, and so is the root filesystem with --off-root', t => {
	const plan = writingPlan([{name: 'huge', segments: [copyOf({dtype: 'U8', shape: [2 ** 52]})]}], true);
	t.throws(() => requireDisk(makeTree(t), plan, {}), {message: /^Not enough disk: the output takes 4 PiB/});
	t.throws(() => requireDisk('/absent/out', writingPlan([], true), {offRoot: true}), {message: /root filesystem/});
});

test('a malformed argument is a usage error, and an impossible one a refusal', async t => {
	const {source, out} = copyOfFixture(t, 'sharded');
	await refuses(t, ['reshard', source, out, '--world-size', 'many'], /must be a number/, {code: 2});
	await refuses(t, ['reshard', source, out], /--world-size N/, {code: 2});
	await Promise.all(['0', '-1', '1.5'].map(async size => refuses(t, ['reshard', source, out, '--world-size', size], /whole number from 1/)));
	await refuses(t, ['reshard', fixture('dcp-2d').source, out, '--world-size', 2], /needs no resharding.*--to sharded/);
});

test('sizes are decimal unless they say i', t => {
	t.deepEqual(['5GB', '500 MiB', '1.5g', '12', 'big', '-1'].map(text => parseSize(text)), [5e9, 500 * (2 ** 20), 1.5e9, 12, undefined, undefined]);
});
