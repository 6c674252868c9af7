import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {flipByte} from '../helpers/parts.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {addFile, copySave, namesIn, pin, trainerRun, unpin} from './scene.js';
import {whileReading} from '#source/runs/leases.js';

function oneSave(t) {
	const root = trainerRun(t, 8);
	return {root, save: path.join(root, 'checkpoint-8'), copy: path.join(`${root}-kept`, 'checkpoint-8')};
}

const weightsOf = save => path.join(save, 'model.safetensors');

test('a pin holds unknown files too, at any depth, and is no more readable than the save', async t => {
	const {save, copy} = oneSave(t);
	writeTree(save, {'a/b/c/d/e/f/g/h/results.json': '{}', 'empty/': '', '.hidden': 'x'});
	fs.chmodSync(weightsOf(save), 0o600);
	fs.chmodSync(save, 0o700);
	await pin(save);
	t.deepEqual(snapshot(copy), snapshot(save));
	t.true(fs.existsSync(path.join(copy, 'empty')));
	t.deepEqual([copy, weightsOf(copy)].map(file => fs.statSync(file).mode & 0o777), [0o700, 0o600]);
});

test('a save that cannot be copied whole is not pinned', async t => {
	const {save, copy} = oneSave(t);
	fs.symlinkSync('nowhere', path.join(save, 'dangling'));
	await t.throwsAsync(pin(save), {code: 'cannot-copy'});
	fs.rmSync(path.join(save, 'dangling'));
	fs.symlinkSync('.', path.join(save, 'loop'));
	await t.throwsAsync(pin(save), {code: 'link-loop'});
	t.false(fs.existsSync(copy));
});

const losses = {
	'is gone': ({save}) => fs.rmSync(save, {recursive: true}),
	'has rotted': ({save}) => flipByte(weightsOf(save), -1),
	'is only a link to the pin'({save, copy}) {
		fs.rmSync(save, {recursive: true});
		fs.symlinkSync(copy, save);
	},
};

for (const [loss, cause] of Object.entries(losses)) {
	test(`where the save ${loss}, --undo needs --yes`, async t => {
		const scene = oneSave(t);
		await pin(scene.save);
		const before = snapshot(scene.copy);
		cause(scene);
		await t.throwsAsync(unpin(scene.save), {code: 'only-copy'});
		t.deepEqual(snapshot(scene.copy), before);
		t.like(await unpin(scene.copy, {yes: true}), {was_only_copy: true});
		t.deepEqual(namesIn(path.dirname(scene.copy)), []);
	});
}

test('--undo leaves a pin alone to which someone has added a file', async t => {
	const {save, copy} = oneSave(t);
	await pin(save);
	writeTree(copy, {'NOTES.md': 'mine'});
	await t.throwsAsync(unpin(save, {yes: true}), {code: 'unknown-files', message: /NOTES\.md/});
	t.true(fs.existsSync(weightsOf(copy)));
});

test('two runs share a kept directory, and neither releases the other\'s pin', async t => {
	const [first, second] = [oneSave(t), oneSave(t)];
	const options = {keptDir: path.join(makeTree(t), 'kept')};
	flipByte(weightsOf(second.save), -2);
	const {dst: firstPin} = await pin(first.save, options);
	await t.throwsAsync(unpin(second.save, {...options, yes: true}), {code: 'not-pinned'});

	const {dst: secondPin} = await pin(second.save, options);
	t.deepEqual(snapshot(secondPin), snapshot(second.save));
	t.like(await unpin(second.save, options), {dst: secondPin, was_only_copy: false});
	t.deepEqual(snapshot(firstPin), snapshot(first.save));
	t.deepEqual(namesIn(options.keptDir), ['.ckptop-pins', 'checkpoint-8']);
});

test('a pin without a record is released only while the save is there with the same bytes', async t => {
	const {save, copy} = oneSave(t);
	fs.cpSync(save, copy, {recursive: true, preserveTimestamps: true});
	flipByte(weightsOf(save), -1);
	await t.throwsAsync(unpin(save, {yes: true}), {code: 'not-our-pin', message: /delete it yourself/});

	flipByte(weightsOf(save), -1);
	t.like(await unpin(save), {was_only_copy: false});
	t.false(fs.existsSync(copy));
});

test('pinning again adopts a pin without a record, which can then outlive its save', async t => {
	const {save, copy} = oneSave(t);
	fs.cpSync(save, copy, {recursive: true});
	t.like(await pin(save), {method: 'already', dst: copy});
	fs.rmSync(save, {recursive: true});
	t.like(await unpin(save, {yes: true}), {was_only_copy: true});
});

test('a file that is overwritten in place is pinned under its step, as a copy even with --link', async t => {
	const root = trainerRun(t);
	const {source, step} = fixture('torch-wrapped');
	const last = copySave(source, path.join(root, 'last.ckpt'), 0);
	const {dst, method, warnings} = await pin(last, {link: true});
	t.is(path.basename(dst), `last-step${step}.ckpt`);
	t.not(method, 'link');
	t.regex(warnings[0], /may overwrite last.ckpt/);

	fs.writeFileSync(last, 'the next save');
	t.deepEqual(fs.readFileSync(dst), fs.readFileSync(source));
});

test('the weights and the optimizer of a step are pinned and released together', async t => {
	const root = trainerRun(t);
	const weights = addFile(root, 'model_step_4.safetensors', 'model.safetensors', 4);
	addFile(root, 'opt_step_4.pt', 'optimizer.pt', 4);
	await pin(weights);
	t.deepEqual(namesIn(`${root}-kept`), ['.ckptop-pins', 'model_step_4.safetensors', 'opt_step_4.pt']);
	await unpin(weights);
	t.deepEqual(namesIn(`${root}-kept`), []);
});

test('a lone model.safetensors is copied even with --link, since a loop may write it again in place', async t => {
	const file = addFile(trainerRun(t), 'model.safetensors', 'model.safetensors', 4);
	const {dst} = await pin(file, {link: true});
	const before = fs.readFileSync(file);
	fs.writeFileSync(file, 'The next save.');
	t.deepEqual(fs.readFileSync(dst), before);
});

test('a file of a save pins the whole save, and a run is refused with the name of a save', async t => {
	const root = trainerRun(t, 4);
	await pin(path.join(root, 'checkpoint-4/model.safetensors'));
	t.deepEqual(namesIn(root), ['checkpoint-4']);
	t.deepEqual(namesIn(`${root}-kept/checkpoint-4`), namesIn(path.join(root, 'checkpoint-4')));
	await t.throwsAsync(pin(root), {code: 'is-a-run', message: /checkpoint-4/});
});

test('a copy with the same bytes elsewhere may be a live run\'s, and is neither adopted nor deleted', async t => {
	const {root, save} = oneSave(t);
	const twin = path.join(path.dirname(root), 'twin');
	fs.cpSync(root, twin, {recursive: true, preserveTimestamps: true});
	const before = snapshot(path.join(twin, 'checkpoint-8'));
	await t.throwsAsync(unpin(save, {keptDir: twin, yes: true}), {code: 'not-our-pin'});

	fs.symlinkSync(twin, `${root}-kept`);
	await t.throwsAsync(unpin(save, {yes: true}), {code: 'not-our-pin'});
	await t.throwsAsync(unpin(`${root}-kept/checkpoint-8`, {yes: true}), {code: 'not-our-pin'});

	const {dst, method} = await pin(save, {keptDir: twin});
	t.not(method, 'already');
	t.like(await unpin(save, {keptDir: twin}), {dst});
	t.deepEqual(snapshot(path.join(twin, 'checkpoint-8')), before);
});

test('a link to another run\'s save is not adopted, even in the default kept directory', async t => {
	const [{save, copy}, other] = [oneSave(t), oneSave(t)];
	fs.mkdirSync(path.dirname(copy));
	fs.symlinkSync(other.save, copy);
	const {dst} = await pin(save);
	t.not(dst, copy);
});

test('a save is verified anew before it is pinned, and a corrupt one is pinned only by name', async t => {
	const {save, copy} = oneSave(t);
	const optimizer = path.join(save, 'optimizer.pt');
	await pin(save);
	await unpin(save);
	const {mtime} = fs.statSync(optimizer);
	fs.writeFileSync(optimizer, fs.readFileSync(optimizer).fill(7, 9000, 9400));
	fs.utimesSync(optimizer, mtime, mtime);
	await t.throwsAsync(pin(save), {code: 'corrupt'});
	await t.throwsAsync(pin(save, {allow: ['non-finite']}), {code: 'corrupt'});
	t.false(fs.existsSync(copy));
	t.like(await pin(save, {allow: ['corrupt']}), {status: 'corrupt', dst: copy});
});

test('a pin that has rotted does not pass for pinned already', async t => {
	const {save, copy} = oneSave(t);
	await pin(save);
	flipByte(weightsOf(copy), -1);
	await t.throwsAsync(pin(save), {code: 'destination-exists', message: /damaged pin/});
});

test('a pin that a command in this very process is reading is not released', async t => {
	const {save, copy} = oneSave(t);
	await pin(save);
	await whileReading([weightsOf(copy)], async () => t.throwsAsync(unpin(save), {code: 'in-use'}));
	t.like(await unpin(save), {was_only_copy: false});
});

test('a pin is released for being beaten only while its rank is the one reason for it', async t => {
	const {save} = oneSave(t);
	await pin(save, {bestBy: 'loss'});
	await t.throwsAsync(unpin(save, {bestBy: 'mmlu'}), {code: 'not-our-pin'});
	await t.notThrowsAsync(unpin(save, {bestBy: 'loss'}));

	await pin(save, {bestBy: 'loss'});
	await pin(save);
	await pin(save, {bestBy: 'loss'});
	await t.throwsAsync(unpin(save, {bestBy: 'loss'}), {code: 'not-our-pin'});
});
