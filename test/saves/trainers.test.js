// Runs that each trainer's own code wrote, through every command. See test/fixtures/make_trainers.py.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {readCurves} from '../helpers/curves.js';
import {ckptopJson} from '../helpers/cli.js';
import {digested} from '../helpers/engine.js';
import {makeTree} from '../helpers/tree.js';
import {takeInventory} from '#source/saves/inventory.js';
import {openCheckpoint} from '#source/saves/open.js';

const fixtures = path.join(import.meta.dirname, '../fixtures/trainers');

/** A private copy, written an hour ago. */
function runOf(t, name) {
	const home = makeTree(t);
	fs.cpSync(path.join(fixtures, name), home, {recursive: true});
	const anHourAgo = new Date(Date.now() - 3_600_000);
	for (const file of fs.readdirSync(home, {recursive: true})) {
		fs.utimesSync(path.join(home, file), anHourAgo, anHourAgo);
	}

	const expected = JSON.parse(fs.readFileSync(path.join(home, 'expected.json'), 'utf8'));
	const run = path.join(home, 'run');
	const root = path.join(run, expected.root);
	return {...expected, home, run, root, last: path.join(root, expected.saves.at(-1))};
}

const trainerOf = {'deepspeed-pipeline': 'deepspeed', 'torchtitan-rank-files': 'torchtitan'};

for (const name of fs.readdirSync(fixtures)) {
	test(`a run of ${name} lists, verifies, exports, pins and prunes`, async t => {
		const {home, run, root, last, saves, weights, scores = {}} = runOf(t, name);
		t.is(takeInventory(last).trainer.name, trainerOf[name] ?? name);

		const listed = await ckptopJson(['list', run]);
		const rows = listed.filter(row => saves.includes(row.name));
		t.deepEqual(rows.map(row => [row.name, row.status]), saves.map(save => [save, 'unchecked']));
		t.deepEqual(listed.filter(row => !saves.includes(row.name) && !/last|best/.test(row.name)), []);
		for (const [metric, values] of Object.entries(scores)) {
			t.deepEqual(rows.map(({metrics}) => metrics[metric]), values);
		}

		t.like(await ckptopJson(['verify', last]), {status: 'ok', resumable: true, unchecked: []});

		const exported = path.join(home, 'export');
		await ckptopJson(['export', last, exported, '--raw']);
		t.deepEqual(await digested(openCheckpoint(exported).weights), weights);

		await ckptopJson(['pin', last]);
		const pinned = path.join(`${root}-kept`, saves.at(-1));
		t.like(await ckptopJson(['verify', pinned]), {status: 'ok', resumable: true});

		await ckptopJson(['prune', run, '--keep-last', 1, '--yes']);
		t.false(fs.existsSync(path.join(root, saves[0])));
		t.true(fs.existsSync(last));
	});
}

for (const name of ['litgpt', 'ultralytics', 'deepspeed-pipeline']) {
	test(`the tensors of ${name} are not passed off as those of transformers`, async t => {
		const {home, last} = runOf(t, name);
		const {message} = await ckptopJson(['export', last, path.join(home, 'export')], {code: 1});
		t.regex(message, /--raw/);
	});
}

test('the logs of timm and ultralytics count epochs as their saves do', t => {
	for (const name of ['timm', 'ultralytics']) {
		t.deepEqual(readCurves(runOf(t, name).last).loss, [[0, 0.5], [1, 0.25], [2, 0.75]]);
	}
});

test('only the epoch that wrote torchtune\'s recipe state can be resumed', async t => {
	const {root} = runOf(t, 'torchtune');
	t.like(await ckptopJson(['verify', path.join(root, 'epoch_1')]), {status: 'ok', resumable: false});
	fs.truncateSync(path.join(root, 'recipe_state/recipe_state.pt'), 2000);
	t.like(await ckptopJson(['verify', path.join(root, 'epoch_2')], {code: 1}), {status: 'incomplete'});
});

for (const name of ['deepspeed-pipeline', 'torchtitan-rank-files']) {
	test(`a save of ${name} that lacks any one file is not ok, even with no save beside it`, t => {
		const {home, last} = runOf(t, name);
		for (const file of fs.readdirSync(last)) {
			const copy = path.join(home, `without-${file}`, path.basename(last));
			fs.cpSync(last, copy, {recursive: true, filter: source => path.basename(source) !== file});
			t.is(firstProblemOf(copy)?.status, 'incomplete', `without ${file}`);
		}
	});
}

function firstProblemOf(save) {
	try {
		return openCheckpoint(save).problems[0];
	} catch (error) {
		return error.problem;
	}
}

test('a loop\'s files for each rank are one save, whose DTensors are joined', async t => {
	const {home, last, weights} = runOf(t, 'torchtitan-rank-files');
	const run = path.join(home, 'loop');
	fs.mkdirSync(run);
	for (const [step, rank] of [[1, 0], [1, 1], [2, 0], [2, 1], [3, 0]]) {
		const file = path.join(run, `ckpt_step${step}_rank${rank}.pt`);
		fs.copyFileSync(path.join(last, `model_${rank}.pt`), file);
		fs.utimesSync(file, 1e9 + step, 1e9 + step);
	}

	t.deepEqual(await digested(openCheckpoint(path.join(run, 'ckpt_step2_rank1.pt')).weights), weights);
	const rows = await ckptopJson(['list', run]);
	t.deepEqual(rows.map(({step, status}) => [step, status]), [[1, 'unchecked'], [2, 'unchecked'], [3, 'stalled']]);
	await ckptopJson(['prune', run, '--keep-last', 1, '--yes']);
	t.deepEqual(fs.readdirSync(run), ['ckpt_step2_rank0.pt', 'ckpt_step2_rank1.pt', 'ckpt_step3_rank0.pt']);

	fs.renameSync(path.join(run, 'ckpt_step3_rank0.pt'), path.join(home, 'gathered.pt'));
	t.like(firstProblemOf(path.join(home, 'gathered.pt')), {status: 'corrupt', tensor: 'tok_embeddings.weight'});
});
