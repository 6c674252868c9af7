// Random runs, and random prunes, pins and overwrites of them. What must survive is known from how the run was built.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import test from 'ava';
import fc from 'fast-check';
import {run as ckptop, succeed} from '../faults/helpers/in-process.js';
import {isExhaustive} from '../faults/helpers/sampling.js';
import {backdate} from '../helpers/saves.js';
import {fixture, sha256, snapshot} from '../helpers/scratch.js';
import {makeTree, writeTree} from '../helpers/tree.js';
import {addFile, addTrainerSave, copySave, pin, prune, unpin} from './scene.js';
import {duringOutage, moveByCopying, outages, rot, train, trainedRun} from './training.js';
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
const numberOfRuns = Number(process.env.CKPTOP_TEST_RUNS ?? (isExhaustive ? 100 : 8));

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
	await fc.assert(fc.asyncProperty(runs, actions, async (run, planned) => {
		const root = path.join(makeTree(t, {'run/checkpoints/': ''}), 'run/checkpoints');
		const built = buildRun(root, run);
		const files = [...built.strangerFiles, ...built.protectedFiles];
		const before = contentsOf(files);
		for (const action of planned) {
			// eslint-disable-next-line no-await-in-loop
			await act(action, root, built);
		}

		deletions += steps.filter(step => !fs.existsSync(built.mainOf(step))).length;
		return JSON.stringify(contentsOf(files)) === JSON.stringify(before);
	}), {seed, numRuns: numberOfRuns, endOnFailure: true});
	t.true(deletions >= numberOfRuns / 2, 'A prune that deleted nothing would pass the rest.');
});

const saveEvent = fc.record({
	kind: fc.constant('save'),
	fault: fc.oneof(
		{weight: 2, arbitrary: fc.constant(undefined)},
		fc.constantFrom('rot', 'cut', 'nan', 'inf', 'zeros', 'unfinished'),
	),
	loss: fc.noBias(fc.integer({min: 1, max: 999})),
});

const pruneEvent = fc.record({
	kind: fc.constant('prune'),
	keepLast: fc.integer({min: 1, max: 3}),
	keepsBest: fc.constantFrom(true, true, false),
	outage: fc.constantFrom(undefined, undefined, undefined, undefined, ...Object.keys(outages)),
	which: fc.nat(20),
});

const accident = fc.record({
	kind: fc.constantFrom('evaluate', 'evaluate', 'verify', 'rot', 'renameSave', 'renameRun', 'moveRun', 'restart'),
	which: fc.nat(20),
});

// Each stretch of a run's life ends with a prune.
const stretch = fc.tuple(fc.array(fc.oneof(saveEvent, accident), {minLength: 4, maxLength: 10}), pruneEvent)
	.map(([events, last]) => [...events, last]);

const lives = fc.record({
	// The Trainer's own scores are in the save. Those of `ckptop metric` come later, in the order of the saves.
	isScoredByTrainer: fc.boolean(),
	events: fc.array(stretch, {minLength: 2, maxLength: 3}).map(stretches => stretches.flat()),
});

/** A run on disk, and the truth about it. Each method is an event of its life. */
class ModelledRun {
	/** `{name, step, loss, resumes, isFinished, isScored, isRenamed}` of each save on disk, in the order written. */
	saves = [];
	step = 0;
	written = 0;
	deleted = 0;

	constructor(root, isScoredByTrainer) {
		Object.assign(this, {root, isScoredByTrainer});
		this.save({loss: 500});
	}

	pathOf = ({name}) => path.join(this.root, name);

	/** Counts back from the newest finished save. */
	pick(which) {
		const finished = this.saves.filter(({isFinished}) => isFinished);
		return finished.at(-1 - (which % finished.length));
	}

	save({fault, loss: roughLoss}) {
		this.step += 10;
		this.written++;
		const {step} = this;
		const loss = roughLoss + (this.written / 1000);
		const isFinished = fault !== 'unfinished';
		const name = `${isFinished ? '' : 'tmp-'}checkpoint-${step}`;
		train(this.root, step, {name, fault, evalLoss: this.isScoredByTrainer ? loss : undefined});
		const save = {name, step, loss, resumes: !fault, isFinished, isScored: this.isScoredByTrainer};
		this.saves = [...this.saves.filter(other => other.name !== name), save];
	}

	async evaluate({which}) {
		for (const save of this.saves.filter(each => each.isFinished && !each.isScored).slice(0, 1 + (which % 4))) {
			// eslint-disable-next-line no-await-in-loop
			const {code, stderr} = await ckptop(['metric', this.pathOf(save), `eval_loss=${save.loss}`]);
			assert.ok(code === 0 || !save.resumes, stderr);
			save.isScored = true;
		}
	}

	async verify({which}) {
		await ckptop(['verify', this.pathOf(this.pick(which))]);
	}

	/** Rot strikes after a verdict has been stored, which is when it is hardest to see. */
	async rot({which}) {
		const save = this.pick(which);
		if (save.resumes) {
			await succeed(['verify', this.pathOf(save)]);
			rot(this.pathOf(save));
			save.resumes = false;
		}
	}

	/** A user sets a save aside under another name, or gives it its name back. */
	renameSave({which}) {
		const save = this.pick(which);
		const name = `checkpoint-${save.step}${save.isRenamed ? '' : '-favourite'}`;
		if (!fs.existsSync(this.pathOf({name}))) {
			fs.renameSync(this.pathOf(save), this.pathOf({name}));
			Object.assign(save, {name, isRenamed: !save.isRenamed});
		}
	}

	renameRun() {
		fs.renameSync(this.root, `${this.root}r`);
		this.root += 'r';
	}

	moveRun() {
		moveByCopying(this.root, `${this.root}m`);
		this.root += 'm';
	}

	/** The next saves overwrite those of the earlier attempt, or fall between them. */
	restart({which}) {
		this.step = this.pick(which).step + (which % 3 === 0 ? 0 : 3);
	}

	async prune({keepLast, keepsBest, outage, which}) {
		const before = this.saves;
		const contents = new Map(before.map(save => [save, snapshot(this.pathOf(save))]));
		const struck = outage && this.pick(which);
		const flags = ['--keep-last', keepLast, ...keepsBest ? ['--keep-best', 1, '--metric', 'eval_loss'] : []];
		const options = outage && duringOutage(this.pathOf(struck), outage);
		const {stdout, stderr} = await ckptop(['prune', this.root, ...flags, '--yes'], options);
		this.saves = before.filter(save => fs.existsSync(this.pathOf(save)));
		this.deleted += before.length - this.saves.length;

		const truth = before.map(save => JSON.stringify(save)).join('\n');
		const context = [flags.join(' '), outage && `${outage} in ${struck.name}`, truth, stdout, stderr].join('\n');
		const assertSpared = (save, what) => assert.ok(!save || this.saves.includes(save), `Lost ${what}: ${context}`);
		const countGood = saves => saves.filter(({resumes, isRenamed}) => resumes && !isRenamed).length;
		assert.ok(countGood(this.saves) >= Math.min(keepLast, countGood(before)), `Too few resume: ${context}`);

		const good = before.filter(({resumes}) => resumes);
		assertSpared(good.findLast(({isRenamed}) => !isRenamed), 'the good save that was written last');
		assertSpared(keepsBest && good.toSorted((a, b) => a.loss - b.loss)[0], 'the best save');
		assertSpared(outage === 'no file can be read' && struck, 'the save that could not be read');
		assertSpared(!before.at(-1).isFinished && before.at(-1), 'the save in progress');
		for (const save of before.filter(({isRenamed}) => isRenamed)) {
			assertSpared(save, 'a renamed save');
		}

		for (const save of this.saves) {
			assert.deepEqual(snapshot(this.pathOf(save)), contents.get(save), `Changed ${save.name}: ${context}`);
		}
	}
}

test('through read errors, rot, renames, late scores and restarts, K good saves and the best stay', async t => {
	let deletions = 0;
	await fc.assert(fc.asyncProperty(lives, async ({isScoredByTrainer, events}) => {
		const run = new ModelledRun(trainedRun(t), isScoredByTrainer);
		for (const event of events) {
			// eslint-disable-next-line no-await-in-loop
			await run[event.kind](event);
		}

		deletions += run.deleted;
	}), {seed, numRuns: numberOfRuns, endOnFailure: true, includeErrorInReport: true});
	t.true(deletions >= numberOfRuns, `${deletions} deletions. A prune that deleted nothing would pass the rest.`);
});
