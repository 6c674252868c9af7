// Runs that share a kept directory, and the scores that travel with a pin.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {ckptop, ckptopJson} from '../helpers/cli.js';
import {flipByte} from '../helpers/parts.js';
import {snapshot} from '../helpers/scratch.js';
import {makeTree} from '../helpers/tree.js';
import {addTrainerSave, pin, unpin} from './scene.js';

const state = {log_history: [{step: 8, eval_loss: 2}]};

/** Two runs with other weights at step 8, which pin it into one directory in this order. */
async function twoRuns(t, folders = ['']) {
	const home = makeTree(t);
	const keptDir = path.join(home, 'kept');
	const runs = [];
	for (const [index, name] of ['first', 'second'].entries()) {
		const saves = folders.map(folder => addTrainerSave(path.join(home, name, folder), 8, {state}));
		for (const save of saves) {
			fs.writeFileSync(path.join(save, 'notes.txt'), name);
			flipByte(path.join(save, 'model.safetensors'), -4 * (index + 1));
		}

		// eslint-disable-next-line no-await-in-loop -- The order decides which gets the bare name.
		const {dst, twin} = await pin(saves[0], {keptDir});
		runs.push({root: path.dirname(saves[0]), saves, dst, twin});
	}

	return {home, keptDir, bare: path.join(keptDir, 'checkpoint-8'), first: runs[0], second: runs[1]};
}

test('list says where each pin is, and whose the pins of a kept directory are', async t => {
	const {keptDir, bare, first, second} = await twoRuns(t);
	const listing = ['list', second.root, '--pins', '--kept-dir', keptDir];
	t.not(second.dst, bare);
	t.like(await ckptopJson(listing), [{pin: second.dst, from_run: null}]);
	const {stdout} = await ckptop(listing);
	t.true(stdout.trimEnd().endsWith(second.dst));
	fs.rmSync(second.saves[0], {recursive: true});
	t.like(await ckptopJson(listing), [{pin: second.dst, from_run: second.root}]);

	const kept = await ckptop(['list', keptDir]);
	t.true(kept.stdout.includes(first.root) && kept.stderr.includes(path.dirname(second.dst)));
	t.like(await ckptopJson(['list', path.dirname(second.dst)]), [{from_run: second.root}]);
});

test('restore takes a name that several runs have pinned only if it is told whose is meant', async t => {
	const {home, bare, first, second} = await twoRuns(t);
	const again = path.join(home, 'again');
	const pins = [first, second].map(({dst, root}) => ({path: dst, run: root}));
	t.like(await ckptopJson(['restore', bare, again], {code: 1}), {code: 'several-pins', pins});
	t.like(await ckptopJson(['restore', bare, again, '--from-run', home], {code: 1}), {code: 'not-pinned'});
	t.false(fs.existsSync(again));

	const restored = await ckptopJson(['restore', bare, again, '--from-run', second.root]);
	t.like(restored, {src: second.dst, from_run: second.root, step: 8});
	t.deepEqual(snapshot(restored.dst), snapshot(second.saves[0]));
	const {stdout} = await ckptop(['restore', second.dst, `${again}-2`]);
	t.true(stdout.includes(`pinned from ${second.root}, at step 8`));

	fs.rmSync(first.saves[0], {recursive: true});
	fs.rmSync(second.saves[0], {recursive: true});
	t.like(await ckptopJson(['restore', bare, second.root], {code: 1}), {code: 'several-pins'});
	t.like(await ckptopJson(['restore', bare, first.root]), {from_run: first.root});
});

test('a critic is restored and released with its own actor, and not with another run\'s', async t => {
	const {home, first, second} = await twoRuns(t, ['_actor', '_critic']);
	await ckptopJson(['restore', second.dst, `${home}/again/_actor`]);
	t.deepEqual(snapshot(`${home}/again/_critic/checkpoint-8`), snapshot(second.saves[1]));
	await unpin(second.dst);
	t.deepEqual([first.twin, second.twin].map(twin => fs.existsSync(twin)), [true, false]);
});

test('a pin\'s scores show in its kept directory and come back with it, on another machine', async t => {
	const {home, keptDir, first: {saves: [save], dst, root}} = await twoRuns(t);
	await ckptopJson(['metric', save, 'accuracy=0.4', '--kept-dir', keptDir]);
	const env = {XDG_STATE_HOME: path.join(home, 'state')};
	const scored = [{metrics: {accuracy: 0.4, eval_loss: 2}, recorded: ['accuracy'], ranked_by: 'eval_loss'}];
	t.like(await ckptopJson(['list', keptDir], {env}), scored);
	await ckptopJson(['restore', dst, `${home}/again`, '--from-run', root], {env});
	t.like(await ckptopJson(['list', `${home}/again`], {env}), scored);
	const {stdout} = await ckptop(['list', `${home}/again`], {env});
	t.regex(stdout, /EVAL_LOSS +ACCURACY +STATUS\n.* 2\.000 +0\.4000 /);
});

test('a score that was recorded before the pin was made travels with it', async t => {
	const home = makeTree(t);
	const save = addTrainerSave(path.join(home, 'run'), 8, {state});
	await ckptopJson(['metric', save, 'mmlu=0.25']);
	await ckptopJson(['pin', save]);
	const env = {XDG_STATE_HOME: path.join(home, 'state')};
	t.like(await ckptopJson(['list', `${home}/run-kept`], {env}), [{metrics: {mmlu: 0.25}, recorded: ['mmlu']}]);
});

test('history draws no curve through one point, and leaves out how long things took', async t => {
	const root = makeTree(t);
	const logs = [4, 8].map(step => ({step, eval_loss: 16 / step, eval_runtime: step}));
	const save = addTrainerSave(root, 8, {state: {log_history: [...logs, {step: 8, total_flos: 1e9}]}});
	await ckptopJson(['metric', save, 'accuracy=0.4']);
	const {stdout} = await ckptop(['history', root]);
	t.regex(stdout, /^accuracy +0\.4000 at step 8$/m);
	t.regex(stdout, /^eval_loss .* at step 4, /m);
	t.notRegex(stdout, /total_flos|eval_runtime/);
});

test('errors are worded for the caller: a result with no number, and an option for Python', async t => {
	const {home, bare, first} = await twoRuns(t);
	const {message} = await ckptopJson(['metric', first.saves[0], 'accuracy='], {code: 2});
	t.regex(message, /^The value 'accuracy=' .* No number follows/);
	const several = await ckptopJson(['--from-python', 'restore', bare, `${home}/again`], {code: 1});
	t.regex(several.message, /with `from_run`:/);
	const exported = ['--from-python', 'export', first.saves[0], `${home}/model`];
	await ckptopJson(exported);
	const refused = await ckptopJson(exported, {code: 1});
	t.regex(refused.message, /overwrite=True/);
});
