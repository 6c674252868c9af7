// What prune keeps, and what latest prints, must be proved good.
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {run, succeed} from '../faults/helpers/in-process.js';
import {fixture, snapshot} from '../helpers/scratch.js';
import {rot, saveAt, stamp, stepsIn, trainedRun} from './training.js';

const prune = async (root, ...flags) => succeed(['prune', root, '--yes', ...flags]);

async function latest(root, ...flags) {
	const {code, stdout, stderr} = await run(['latest', root, ...flags]);
	return code === 0 ? path.basename(stdout.trim()) : stderr;
}

/** Those of `steps` whose saves are gone. Whether a damaged save stays as well is left to prune. */
const missing = (root, ...steps) => steps.filter(step => !stepsIn(root).includes(step));

/** Stores a verdict of `ok` for each save. */
async function verifyAll(root) {
	for (const step of stepsIn(root)) {
		// eslint-disable-next-line no-await-in-loop
		await succeed(['verify', saveAt(root, step)]);
	}
}

for (const fault of ['rot', 'cut', 'nan', 'inf', 'zeros']) {
	test(`saves with the fault "${fault}" do not count towards --keep-last`, async t => {
		const root = trainedRun(t, 10, 20, 30, [40, {fault}], [50, {fault}], 60);
		await prune(root, '--keep-last', 3);
		t.deepEqual(missing(root, 10, 20, 30, 60), [10]);
	});

	test(`a save with the fault "${fault}" does not count towards --keep-best`, async t => {
		const losses = [[10, {evalLoss: 4}], [20, {evalLoss: 2}], [30, {evalLoss: 1, fault}], [40, {evalLoss: 3}]];
		const root = trainedRun(t, ...losses, [50, {evalLoss: 5}]);
		t.is(await latest(root, '--best'), 'checkpoint-20');
		await prune(root, '--keep-last', 1, '--keep-best', 2);
		t.deepEqual(missing(root, 10, 20, 40, 50), [10]);
	});
}

test('with fewer good saves than --keep-last asks for, all of them stay', async t => {
	const root = trainedRun(t, 10, [20, {fault: 'rot'}], 30, [40, {fault: 'rot'}]);
	await prune(root, '--keep-last', 3);
	t.deepEqual(missing(root, 10, 30), []);
});

test('the nearest good neighbour of a damaged multiple of --keep-every stays', async t => {
	const root = trainedRun(t, 50, 90, [100, {fault: 'rot'}], 130, 190, 200, 210, 250);
	await prune(root, '--keep-every', 100);
	t.deepEqual(stepsIn(root), [90, 100, 200, 250]);
});

test('the neighbour that stands in for a multiple is itself verified, and may be the later one', async t => {
	const root = trainedRun(t, 50, [95, {fault: 'rot'}], [100, {fault: 'nan'}], 120, 160, 250);
	await prune(root, '--keep-every', 100);
	t.deepEqual(missing(root, 50, 100, 120, 160, 250), [50, 160]);
});

test('the neighbour that stands in for a multiple survives the next prune too', async t => {
	const root = trainedRun(t, 90, [100, {fault: 'rot'}], 150, 250);
	await prune(root, '--keep-every', 100);
	await prune(root, '--keep-every', 100);
	t.deepEqual(stepsIn(root), [90, 100, 250]);
});

test('the newest save is read again before a deletion, whatever verdict is stored', async t => {
	const root = trainedRun(t, 10, 20, 30);
	await verifyAll(root);
	rot(saveAt(root, 30));
	await prune(root, '--keep-last', 1);
	t.deepEqual(missing(root, 10, 20), [10]);
	t.is(await latest(root), 'checkpoint-20');
});

test('so is the save that takes its place', async t => {
	const root = trainedRun(t, 10, 20, 30, 40);
	await verifyAll(root);
	rot(saveAt(root, 30));
	rot(saveAt(root, 40));
	await prune(root, '--keep-last', 1);
	t.deepEqual(missing(root, 10, 20), [10]);
});

test('so is every save that counts towards --keep-last', async t => {
	const root = trainedRun(t, 10, 20, 30, 40);
	await verifyAll(root);
	rot(saveAt(root, 30));
	await prune(root, '--keep-last', 2);
	t.deepEqual(missing(root, 10, 20, 40), [10]);
});

test('so is the best save', async t => {
	const root = trainedRun(t, ...[3, 1, 2, 4].map((evalLoss, index) => [10 * (index + 1), {evalLoss}]));
	await verifyAll(root);
	rot(saveAt(root, 20));
	await prune(root, '--keep-best', 1);
	t.deepEqual(missing(root, 10, 30, 40), [10]);
});

test('a save is not deleted by name on the word of a stored verdict', async t => {
	const root = trainedRun(t, 10, 20);
	await verifyAll(root);
	rot(saveAt(root, 20));
	t.like(await run(['prune', root, '--only', 'checkpoint-10', '--yes']), {code: 1});
	t.deepEqual(stepsIn(root), [10, 20]);
});

test('a plan reads no tensor data, and says that the save it relies on will still be read', async t => {
	const root = trainedRun(t, 10, 20, 30);
	await verifyAll(root);
	rot(saveAt(root, 30));
	const before = snapshot(root);
	// Had the plan read the newest save, it would have found the rot and kept the one before.
	const {deleted, to_verify: toVerify} = await succeed(['prune', root, '--keep-last', 1]);
	t.deepEqual(toVerify, ['checkpoint-30']);
	t.deepEqual(deleted.map(({step}) => step), [10, 20]);
	const {stdout, stderr} = await run(['prune', root, '--keep-last', 1]);
	t.regex(stdout + stderr, /checkpoint-30.*\b(?:read|verif)|\b(?:read|verif).*checkpoint-30/i);
	t.deepEqual(snapshot(root), before);
});

for (const fault of ['inf', 'one inf', 'zeros', 'one zero tensor']) {
	test(`weights with the fault "${fault}" are not the last good ones for latest`, async t => {
		t.is(await latest(trainedRun(t, 10, 20, [30, {fault}])), 'checkpoint-20');
	});

	test(`weights that have had the fault "${fault}" for several saves are not the last good ones`, async t => {
		const root = trainedRun(t, 10, 20, [30, {fault}], [40, {fault}], [50, {fault}]);
		await prune(root, '--keep-last', 1);
		t.deepEqual(missing(root, 10, 20), [10]);
		t.is(await latest(root), 'checkpoint-20');
	});
}

test('a tensor that has been zero since the first save, as a frozen one may be, is no fault', async t => {
	const root = trainedRun(t, ...[10, 20, 30].map(step => [step, {fault: 'one zero tensor'}]));
	t.is(await latest(root), 'checkpoint-30');
	await prune(root, '--keep-last', 1);
	t.deepEqual(stepsIn(root), [30]);
});

/** A DeepSpeed run with three pipeline layers. `lacking` has, for each save, the layer that it lacks. */
function pipelineRun(t, lacking) {
	const root = trainedRun(t);
	for (const [index, lacked] of lacking.entries()) {
		const save = path.join(root, `global_step${index + 1}`);
		fs.cpSync(path.join(fixture('deepspeed-zero1').root, 'run/global_step2'), save, {recursive: true});
		for (const layer of [0, 1, 2].filter(layer => layer !== lacked)) {
			fs.copyFileSync(fixture('torch-cuda').source, path.join(save, `layer_0${layer}-model_states.pt`));
		}

		stamp(save);
	}

	return root;
}

for (const [which, lacking] of Object.entries({
	'a middle layer': [undefined, undefined, 1],
	'its last layer': [undefined, undefined, 2],
	'a layer, as does the one before it,': [undefined, undefined, 0, 0],
})) {
	test(`a pipeline save that lacks ${which} is not the last good one`, async t => {
		const root = pipelineRun(t, lacking);
		t.is(await latest(root), 'global_step2');
		await prune(root, '--keep-last', 1);
		t.deepEqual(missing(root, 2), []);
	});
}

test('a verl save without the critic that its siblings have is not the last good one', async t => {
	const root = trainedRun(t);
	for (const step of [1, 2, 3]) {
		const save = path.join(root, `global_step_${step}`);
		const filter = file => step < 3 || path.basename(file) !== 'critic';
		fs.cpSync(path.join(fixture('dtensor-verl').root, 'run/global_step_2'), save, {recursive: true, filter});
		stamp(save);
	}

	t.is(await latest(root), 'global_step_2');
	await prune(root, '--keep-last', 1);
	t.deepEqual(missing(root, 1, 2), [1]);
});
