// Random runs, and random prunes, pins and overwrites of them. What must survive is known from how the run was built.
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import fc from 'fast-check';
import {ckptop} from '../helpers/cli.js';
import {backdate} from '../helpers/saves.js';
import {fixture, sha256} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {addFile, addTrainerSave, copySave, pin, prune, unpin} from './scene.js';
import {UserError} from '#source/core/errors.js';

const copying = (source, nameOf) => (root, step) => [copySave(source, path.join(root, nameOf(step)), step)];

/** Each writes the save of a step, and returns its paths. */
const trainers = {
	transformers: (root, step) => [addTrainerSave(root, step)],
	sharded: copying(fixture('sharded').source, step => `micro_${step}`),
	torchtitan: copying(fixture('dcp-fsdp2').source, step => `step-${step}`),
	verl: copying(path.join(fixture('dtensor-verl').root, 'run/global_step_2'), step => `global_step_${step}`),
	'a plain loop': (root, step) => [
		addFile(root, `model_step_${step}.safetensors`, 'model.safetensors', step),
		addFile(root, `opt_step_${step}.pt`, 'optimizer.pt', step),
	],
};

const seed = Number(process.env.CKPTOP_TEST_SEED ?? 1);
const numberOfRuns = Number(process.env.CKPTOP_TEST_RUNS ?? 20);

const steps = [10, 20, 30, 40, 50];
const anyStep = fc.constantFrom(...steps);
const strangerName = fc.constantFrom('NOTES.md', 'eval/results.json', 'dataloader.py', 'tokenizer_notes.txt', '.env');

const runs = fc.record({
	trainer: fc.constantFrom(...Object.keys(trainers)),
	strangers: fc.array(fc.tuple(anyStep, strangerName), {maxLength: 2}),
	linked: fc.uniqueArray(anyStep, {maxLength: 1}),
	copies: fc.array(fc.tuple(anyStep, fc.constantFrom('best-', 'old_', 'ema_')), {maxLength: 2}),
	damaged: fc.uniqueArray(anyStep, {maxLength: 2}),
	// The saves from this step on are a year older than the rest, as in a directory that is used again.
	staleFrom: fc.option(fc.constantFrom(30, 40), {freq: 2}),
});

const actions = fc.array(fc.oneof(
	{weight: 3, arbitrary: fc.record({kind: fc.constant('prune'), keepLast: fc.integer({min: 1, max: 2})})},
	{weight: 4, arbitrary: fc.record({kind: fc.constantFrom('delete', 'pin', 'unpin'), step: anyStep})},
	fc.record({kind: fc.constant('overwrite'), step: anyStep}),
), {minLength: 2, maxLength: 5});

function filesOf(target) {
	const isFile = fs.statSync(target).isFile();
	return isFile ? [target] : fs.readdirSync(target).flatMap(name => filesOf(path.join(target, name)));
}

const contentsOf = files => files.map(file => fs.existsSync(file) && sha256(fs.readFileSync(file)));

/** Returns the saves by step, and the files that no action may change. */
function buildRun(root, {trainer, strangers, linked, copies, damaged, staleFrom}) {
	const saves = new Map(steps.map(step => [step, trainers[trainer](root, step)]));
	const mainOf = step => saves.get(step)[0];
	const strangerFiles = copies.flatMap(([step, prefix]) =>
		filesOf(copySave(mainOf(step), path.join(root, prefix + path.basename(mainOf(step))), step)));

	for (const step of damaged) {
		const largest = filesOf(mainOf(step)).toSorted((a, b) => fs.statSync(b).size - fs.statSync(a).size)[0];
		fs.truncateSync(largest, fs.statSync(largest).size - 100);
	}

	for (const [step, name] of strangers) {
		const directory = fs.statSync(mainOf(step)).isDirectory() ? mainOf(step) : root;
		writeTree(directory, {[name]: 'mine'});
		strangerFiles.push(path.join(directory, name));
	}

	for (const step of linked) {
		fs.symlinkSync(mainOf(step), path.join(root, '..', 'best'));
	}

	const isStale = step => staleFrom !== null && step >= staleFrom;
	for (const [step, paths] of saves) {
		for (const each of paths) {
			backdate(each, (isStale(step) ? 30_000_000 : 7200) - (step * 60));
		}
	}

	const newestLive = steps.filter(step => !damaged.includes(step) && !isStale(step)).slice(-1);
	const protectedFiles = [...linked, ...newestLive].flatMap(step => saves.get(step)).flatMap(each => filesOf(each));
	return {mainOf, strangerFiles, protectedFiles, protectedSteps: [...linked, ...newestLive]};
}

async function act({kind, step, keepLast}, root, {mainOf, protectedSteps}) {
	const save = step && mainOf(step);
	const perform = {
		prune: async () => prune(root, {keepLast}),
		delete: async () => prune(root, {only: [path.basename(save)]}),
		pin: async () => pin(save),
		unpin: async () => unpin(save),
		// Naming a save as the destination asks for it to be replaced, so only its strangers are protected from that.
		overwrite: async () => protectedSteps.includes(step)
			|| ckptop(['export', fixture('hf-bin').source, save, '--overwrite']),
	};
	await perform[kind]().catch(error => {
		if (!(error instanceof UserError)) {
			throw error;
		}
	});
}

test('no prune, pin or overwrite changes a stranger or a protected save', async t => {
	let deletions = 0;
	await fc.assert(fc.asyncProperty(runs, actions, async (run, todo) => {
		const root = path.join(makeTree(t, {'run/checkpoints/': ''}), 'run/checkpoints');
		const built = buildRun(root, run);
		const files = [...built.strangerFiles, ...built.protectedFiles];
		const before = contentsOf(files);
		for (const action of todo) {
			// eslint-disable-next-line no-await-in-loop
			await act(action, root, built);
		}

		deletions += steps.filter(step => !fs.existsSync(built.mainOf(step))).length;
		return JSON.stringify(contentsOf(files)) === JSON.stringify(before);
	}), {seed, numRuns: numberOfRuns, endOnFailure: true});
	t.true(deletions >= 10, 'A prune that deleted nothing would pass the rest.');
});
