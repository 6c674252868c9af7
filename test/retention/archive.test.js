// Pins as an archive: their checksums, what they keep of a save that is gone, and the way back.
import {spawnSync} from 'node:child_process';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import which from 'which';
import {ckptopJson} from '../helpers/cli.js';
import {flipByte} from '../helpers/parts.js';
import {copyFixture} from '../helpers/saves.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {addFile, control, copySave, namesIn, pin, trainerRun, unpin} from './scene.js';
import {entryAt} from '#source/runs/entries.js';
import {loadSave} from '#source/runs/read-run.js';
import {freePinnedSave} from '#source/runs/retention/pin/free.js';
import {restoreFromPin} from '#source/runs/retention/pin/restore.js';
import {readOutlivingPins} from '#source/runs/retention/pins.js';

async function pinnedSave(t, options) {
	const root = trainerRun(t, 8);
	const save = path.join(root, 'checkpoint-8');
	const {dst: copy, checksums} = await pin(save, options);
	return {root, save, copy, checksums, kept: path.dirname(copy), weights: path.join(copy, 'model.safetensors')};
}

function recordFileIn(kept) {
	const folder = path.join(kept, '.ckptop-pins');
	return path.join(folder, namesIn(folder).find(name => name.endsWith('.json')));
}

/** Leaves of a record only what ckptop 0.2 wrote. */
function asSecondRelease({kept, checksums}) {
	const {version, pin, run, run_from_kept, save, stamp, files} = JSON.parse(fs.readFileSync(recordFileIn(kept)));
	const record = {version, pin, run, run_from_kept, save, stamp, files: files.map(({sha256, ...file}) => file)};
	fs.writeFileSync(recordFileIn(kept), JSON.stringify(record));
	fs.rmSync(checksums);
}

const testWithSha256sum = which.sync('sha256sum', {nothrow: true}) ? test : test.skip;

testWithSha256sum('sha256sum checks a pin, whatever its files are called', async t => {
	const save = path.join(trainerRun(t, 8), 'checkpoint-8');
	writeTree(save, {'back\\slash': 'a', 'line\nbreak': 'b', 'deep/ space': 'c'});
	const {dst, checksums} = await pin(save);
	const options = {cwd: path.dirname(dst), encoding: 'utf8'};
	const check = () => spawnSync('sha256sum', ['--strict', '-c', checksums], options);
	t.is(check().status, 0);
	t.is(check().stdout.match(/: OK$/gm).length, Object.keys(snapshot(save)).length);
	flipByte(path.join(dst, 'line\nbreak'), 0);
	t.is(check().status, 1);
});

const damages = {
	'a changed weight': ['corrupt', ({weights}) => flipByte(weights, -3)],
	'a changed config': ['corrupt', ({copy}) => fs.appendFileSync(path.join(copy, 'config.json'), '\n')],
	'a lost side file': ['incomplete', ({copy}) => fs.rmSync(path.join(copy, 'generation_config.json'))],
};

for (const [damage, [status, cause]] of Object.entries(damages)) {
	test(`verify finds ${damage} in a pin on another machine, and restore refuses it`, async t => {
		const {kept} = await pinnedSave(t);
		const home = makeTree(t);
		const copy = path.join(home, 'archive/checkpoint-8');
		const env = {XDG_STATE_HOME: path.join(home, 'state')};
		fs.cpSync(kept, path.dirname(copy), {recursive: true});
		t.like(await ckptopJson(['verify', copy], {env}), {status: 'ok', evidence: 'sha256', warnings: []});

		cause({copy, weights: path.join(copy, 'model.safetensors')});
		t.like(await ckptopJson(['verify', copy], {env, code: 1}), {status, resumable: false});
		await t.throwsAsync(restoreFromPin(copy, path.join(home, 'run'), control), {code: status});
		t.deepEqual(namesIn(home), ['archive', 'state']);
	});
}

test('a pin with a damaged record is neither good nor bad', async t => {
	const {copy, kept} = await pinnedSave(t);
	fs.truncateSync(recordFileIn(kept), 50);
	t.like(await ckptopJson(['verify', copy], {code: 1}), {code: 'damaged-pin-record'});
});

test('a record cannot make restore write outside the run', async t => {
	const {copy, kept} = await pinnedSave(t);
	const record = JSON.parse(fs.readFileSync(recordFileIn(kept)));
	fs.writeFileSync(recordFileIn(kept), JSON.stringify({...record, save: '../escaped'}));
	await t.throwsAsync(restoreFromPin(copy, makeTree(t), control), {code: 'damaged-pin-record'});
});

test('a pin keeps its step and scores after its save has gone', async t => {
	const root = trainerRun(t, 8);
	const save = path.join(root, 'checkpoint-8');
	await ckptopJson(['metric', save, 'mmlu=0.25']);
	const {dst} = await pin(save);
	fs.rmSync(save, {recursive: true});
	t.like(await readOutlivingPins(root, []), [{path: dst, saveName: 'checkpoint-8', step: 8, metrics: {mmlu: 0.25}}]);
});

for (const [release, age] of [['this release', () => undefined], ['0.2', asSecondRelease]]) {
	test(`a run that is renamed with its kept directory keeps its pins of ${release}`, async t => {
		const scene = await pinnedSave(t);
		age(scene);
		const renamed = `${scene.root}-old`;
		fs.renameSync(scene.root, renamed);
		fs.renameSync(scene.kept, `${renamed}-kept`);
		fs.mkdirSync(scene.root);
		t.like(await ckptopJson(['list', renamed]), [{pinned: true}]);
		t.like(await unpin(path.join(renamed, 'checkpoint-8')), {was_only_copy: false});
	});
}

test('a run does not take for its own the pins that another has put in its kept directory', async t => {
	const root = trainerRun(t, 8);
	const guest = path.join(path.dirname(root), 'guest');
	fs.cpSync(root, guest, {recursive: true, preserveTimestamps: true});
	await pin(path.join(guest, 'checkpoint-8'), {keptDir: `${root}-kept`});
	fs.rmSync(guest, {recursive: true});
	t.deepEqual(await readOutlivingPins(root, []), []);
	await t.throwsAsync(unpin(path.join(root, 'checkpoint-8'), {yes: true}), {code: 'not-pinned'});
});

test('a pin of 0.2 verifies and is restored, and pinning again gives it checksums', async t => {
	const scene = await pinnedSave(t);
	const expected = fs.readFileSync(scene.checksums, 'utf8');
	asSecondRelease(scene);
	t.like(await ckptopJson(['verify', scene.copy]), {status: 'ok'});
	const {dst, checked_by: checkedBy} = await restoreFromPin(scene.copy, makeTree(t), control);
	t.deepEqual([snapshot(dst), checkedBy], [snapshot(scene.save), 'verify']);
	t.like(await pin(scene.save), {method: 'already'});
	t.is(fs.readFileSync(scene.checksums, 'utf8'), expected);
});

/** Resolves to the reason why the save stays, or to `deleted`. */
async function free({save}, metrics) {
	return freePinnedSave({save: await loadSave(await entryAt(save)), metrics}, async () => 'deleted', control);
}

test('a save is freed once its pin has been read back, and the pin gets its late scores', async t => {
	const scene = await pinnedSave(t);
	t.is(await free(scene, {mmlu: 0.5, broken: Number.NaN}), 'deleted');
	t.like(await readOutlivingPins(scene.root, []), [{metrics: {mmlu: 0.5, broken: undefined}}]);
});

const unfitPins = {
	'has rotted': [/is corrupt/, ({weights}) => flipByte(weights, -1)],
	'has rotted, and has no checksums': [/other bytes/, scene => [asSecondRelease(scene), flipByte(scene.weights, -1)]],
	'has lost a file': [/no copy of .*safetensors/, ({weights}) => fs.rmSync(weights)],
	'only links to a file of the save': [/no copy of .*safetensors/, ({weights, save}) => {
		fs.rmSync(weights);
		fs.symlinkSync(path.join(save, 'model.safetensors'), weights);
	}],
	'lacks a file that was added': [/no copy of .*h$/, ({save}) => writeTree(save, {'a/b/c/d/e/f/g/h': 'deep'})],
	'is of an earlier save of that step': [/no recorded pin/, ({save}) => writeTree(save, {'config.json': '{}'})],
	'is made of hard links': [/hard links/, () => undefined, {link: true}],
};

for (const [title, [reason, cause, options]] of Object.entries(unfitPins)) {
	test(`a save is not freed if its pin ${title}`, async t => {
		const scene = await pinnedSave(t, options);
		cause(scene);
		t.regex(await free(scene), reason);
	});
}

test('prune frees only the saves whose pins read back whole, and those still rank and average', async t => {
	const root = trainerRun(t, 1, 2, 3);
	const saves = [1, 2].map(step => path.join(root, `checkpoint-${step}`));
	const pins = [await pin(saves[0]), await pin(saves[1])];
	await ckptopJson(['metric', saves[0], 'eval_loss=0.001']);
	flipByte(path.join(pins[1].dst, 'model.safetensors'), -3);
	await ckptopJson(['prune', root, '--keep-last', 1, '--yes']);
	t.is(namesIn(root).length, 3);
	await ckptopJson(['prune', root, '--keep-last', 1, '--free-pinned', '--yes']);
	t.deepEqual(namesIn(root), ['checkpoint-2', 'checkpoint-3']);

	const home = makeTree(t);
	const elsewhere = {env: {XDG_STATE_HOME: home}};
	const listed = await ckptopJson(['list', root, '--pins'], elsewhere);
	t.deepEqual(listed.map(({step, pinned}) => [step, pinned]), [[1, true], [2, true], [3, false]]);
	const best = await ckptopJson(['latest', root, '--best', '--pins'], elsewhere);
	t.like(best, {path: pins[0].dst, metrics: {eval_loss: 0.001}});
	const soup = path.join(home, 'soup');
	const average = await ckptopJson(['average', '--run', root, '--last', 3, '--pins', '--output', soup], elsewhere);
	t.deepEqual(average.source_checkpoints, [pins[0].dst, saves[1], path.join(root, 'checkpoint-3')]);

	fs.rmSync(root, {recursive: true});
	fs.mkdirSync(root);
	t.like(await ckptopJson(['latest', root, '--pins'], elsewhere), {path: pins[0].dst});
});

test('restore puts a save back under its name, and never over one', async t => {
	const {root, save, copy} = await pinnedSave(t);
	const original = snapshot(save);
	await t.throwsAsync(restoreFromPin(copy, root, control), {code: 'destination-exists'});
	fs.rmSync(save, {recursive: true});
	writeTree(copy, {'NOTES.md': 'added later'});
	const {dst, warnings} = await restoreFromPin(copy, save, control);
	t.deepEqual([dst, snapshot(save), namesIn(root)], [save, original, ['checkpoint-8']]);
	t.regex(warnings[0], /NOTES\.md/);
});

test('restore gives back the names that the trainer used, with the files beside the weights', async t => {
	const [root, target] = [trainerRun(t), makeTree(t)];
	const last = copySave(fixture('torch-wrapped').source, path.join(root, 'last.ckpt'), 0);
	const weights = addFile(root, 'model_step_4.safetensors', 'model.safetensors', 4);
	addFile(root, 'opt_step_4.pt', 'optimizer.pt', 4);
	const pins = [await pin(last), await pin(weights)];
	await restoreFromPin(pins[0].dst, target, control);
	await restoreFromPin(pins[1].dst, target, control);
	t.deepEqual(snapshot(target), snapshot(root));
});

test('state that a trainer keeps outside its save is copied into the pin, and restored to its place', async t => {
	const home = makeTree(t);
	const root = copyFixture('native/megatron-qwen2/run', path.join(home, 'run'));
	const [save, name] = [path.join(root, 'iter_0000020'), 'rollout/global_dataset_state_dict_20.pt'];
	const state = addFile(root, name, 'rng_state.pth', 0);
	const original = fs.readFileSync(state);
	const {dst} = await pin(save, {link: true});
	fs.copyFileSync(path.join(fixture('hf-trainer').source, 'scheduler.pt'), state);
	t.like(await ckptopJson(['verify', dst]), {status: 'ok', evidence: 'sha256'});
	await t.throwsAsync(unpin(save), {code: 'only-copy'});

	const restored = await restoreFromPin(dst, path.join(home, 'new'), control);
	t.deepEqual([snapshot(restored.dst), fs.readFileSync(path.join(home, 'new', name))], [snapshot(save), original]);

	fs.rmSync(save, {recursive: true});
	const {warnings} = await restoreFromPin(dst, root, control);
	t.regex(warnings[0], /may be of another save/);
	t.notDeepEqual(fs.readFileSync(state), original);
});

for (const [run, name, tracker] of [
	['native/megatron-qwen2/run', 'iter_0000020', 'latest_checkpointed_iteration.txt'],
	['dtensor-verl/run', 'global_step_2', 'latest_checkpointed_iteration.txt'],
	['deepspeed-zero1/run', 'global_step2', 'latest'],
]) {
	test(`${name} is restored with the tracker that its trainer wrote, but another tracker stays`, async t => {
		const home = makeTree(t, {[`used/${tracker}`]: '77'});
		const root = copyFixture(run, path.join(home, 'run'));
		const textIn = directory => fs.readFileSync(path.join(home, directory, tracker), 'utf8').trim();
		const {dst} = await pin(path.join(root, name));
		t.like(await restoreFromPin(dst, path.join(home, 'new'), control), {warnings: []});
		t.is(textIn('new'), textIn('run'));

		const {warnings} = await restoreFromPin(dst, path.join(home, 'used'), control);
		t.deepEqual([textIn('used'), warnings.length], ['77', 1]);
	});
}
