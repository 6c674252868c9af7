import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {control, listOf, writeTrainerSave} from '../helpers/runs.js';
import {f32} from '../helpers/safetensors.js';
import {makeTree} from '../helpers/tree.js';
import {findTrouble} from '#source/runs/history/findings.js';
import {readHistory} from '#source/runs/history/history.js';
import {Tracks} from '#source/runs/history/tracks.js';
import {layersOf} from '#source/runs/history/layers.js';
import {packStatistics, statisticsIn, tableOf, unpackStatistics} from '#source/runs/ledger/statistics-table.js';
import {Detector} from '#source/runs/logs/detector.js';
import {deadTensorWarnings} from '#source/runs/neighbours.js';
import {openRun} from '#source/runs/read-run.js';
import {verifyAndStore} from '#source/runs/verify-save.js';

/** A tensor is its norm, or `[norm, largest value]`. */
function measuresOf(value, dtype = 'F32') {
	const [norm, largest = norm ** 2] = [value].flat();
	return {dtype, norm, max_abs: largest, nan: 0, inf: 0};
}

/** The tracks of saves 10 steps apart. Each tensor has one value for each save; `other` always trains. */
function tracksOf(tensors, dtype) {
	const tracks = new Tracks(10);
	for (const index of Object.values(tensors)[0].keys()) {
		const statistics = Object.fromEntries(Object.entries(tensors).map(([name, values]) => {
			const experts = name.includes('experts') ? values[index].map(value => measuresOf(value)) : undefined;
			return [name, {...measuresOf(experts ? 1 : values[index], dtype), experts}];
		}));
		statistics.other ??= measuresOf(1 + (index / 100));
		tracks.add({name: `step_${index + 1}0`, step: (index + 1) * 10, status: 'ok', norm: 100}, tableOf(statistics));
	}

	return tracks;
}

const findingsIn = (tensors, {dtype, troubles = []} = {}) => findTrouble(tracksOf(tensors, dtype), troubles);

/** What each tensor shows, or else the whole model. */
function troubleIn(tensors, options) {
	return findingsIn(tensors, options).flatMap(finding => (finding.tensors.length > 0 ? finding.tensors : [finding])
		.map(({tensor, expert, step}) => [finding.kind, tensor, expert, step].filter(value => value !== undefined)));
}

test('a tensor that moved and has stopped is frozen, and one that never moved is not', t => {
	t.deepEqual(troubleIn({stopped: [1, 1.01, 1.01, 1.01], base: [2, 2, 2, 2]}), [['frozen', 'stopped', 30]]);
});

test('a tensor that pauses and moves again is not frozen', t => {
	t.deepEqual(troubleIn({weight: [1, 1.01, 1.01, 1.02]}), []);
});

test('in half precision, updates that are rounded away are not taken for a freeze', t => {
	t.deepEqual(troubleIn({'norm.weight': [1, 1.01, 1.01, 1.01], weight: [1, 1.01, 1.02, 1.02]}, {dtype: 'BF16'}), []);
});

test('a model that has stopped as a whole is one finding', t => {
	t.deepEqual(troubleIn({weight: [1, 1.01, 1.01], other: [2, 2.01, 2.01]}), [['frozen', null, 30]]);
});

test('an expert that stands still or only decays is frozen, while the others of its tensor train', t => {
	const experts = [0, 1, 2].map(index => [1 + (index / 100), 3, [2 * (0.99 ** index), 0.99 ** index]]);
	t.deepEqual(troubleIn({experts}), [['frozen', 'experts', 1, 20], ['frozen', 'experts', 2, 20]]);
	t.deepEqual(troubleIn({experts: [[1, 2], [1, 2], [1, 2]]}), []);
});

test('a tensor that turns to zeros or denormals is named once, and one that starts as zeros is not', t => {
	const tensors = {gone: [1, 1.01, 0, 0], tiny: [1, 1.01, 1.02, [1e-40, 1e-40]], bias: [0, 0, 0.01, 0.02]};
	t.deepEqual(troubleIn(tensors), [['zeros', 'gone', 30], ['denormals', 'tiny', 40]]);
});

test('a jump is found at its first save, but not in a tensor that grows from zero or is tiny', t => {
	const tensors = {blown: [1, 1.01, 3, 9], lora_b: [0.2, 0.6, 0.9, 1.1], bias: [1e-3, 1.01e-3, 5e-3, 4e-3]};
	t.deepEqual(troubleIn(tensors), [['jump', 'blown', 30]]);
});

test('a loss that climbs far above its start is a finding, and one spike is not', t => {
	const troubleWith = losses => {
		const detector = new Detector('loss');
		for (const [index, loss] of losses.entries()) {
			detector.add(9 + index, loss);
		}

		return troubleIn({weight: [1, 1.01]}, {troubles: detector.troubles});
	};

	t.deepEqual(troubleWith([3, 2.5, 2, 20, 30, 25]), [['jump', null, 20]]);
	t.deepEqual(troubleWith([3, 2.5, 20, 2, 2, 2]), []);
	t.deepEqual(troubleWith([0.001, 0.1, 0.2, 0.3]), []);
});

test('a divergence that spreads through the tensors and shows in the loss is one finding', t => {
	const tensors = {
		first: [1, 1.01, 3, 9],
		second: [1, 1.01, 4, 9],
		late: [1, 1.01, 1.02, 5],
		stopped: [1, 1.01, 1.01, 1.01],
	};
	const troubles = [{kind: 'diverged', metric: 'loss', step: 24, lastCalmStep: 23, level: 1.6, peak: 5.6}];
	const findings = findingsIn(tensors, {troubles});
	const outline = ({kind, tensor, save, tensors}) => [kind, tensor, save, tensors.map(({tensor}) => tensor)];
	t.deepEqual(findings.map(finding => outline(finding)), [
		['jump', 'first', 'step_30', ['first', 'second', 'late']],
		['frozen', 'stopped', 'step_30', ['stopped']],
	]);
	t.regex(findings[0].message, /^the loss has risen from 1.60 to 5.60 since step 24.*first.*2 other tensors$/);
});

test('in a wide history the experts of a layer share a row, but for those with a finding and those asked for', t => {
	const norms = [[3, 3], [4, 4], [1, 0], [2, 2.01]];
	const tracks = tracksOf(Object.fromEntries(norms.map((values, index) => [`layers.0.moe.${index}.up`, values])));
	const rowsOf = saves => layersOf(tracks, {saves, findings: findTrouble(tracks, []), tensorText: 'moe.3'})[0].tensors
		.map(({name, norms}) => [name.slice('layers.0.moe.'.length), norms[0]]);
	t.deepEqual(rowsOf(2), [['0.up', 3], ['1.up', 4], ['2.up', 1], ['3.up', 2]]);
	t.deepEqual(rowsOf(100_000), [['2.up', 1], ['3.up', 2], ['*.up', 5]]);
});

test('stored statistics come back exactly, and damage to them is noticed', async t => {
	const statistics = {
		'naïve\n"name"': {dtype: 'BF16', norm: 0.123_456_789, max_abs: 1e-40, nan: 2 ** 40, inf: 3},
		unknown: {dtype: 'F64', norm: null, max_abs: null, nan: 0, inf: 0},
	};
	const packed = await packStatistics(statistics);
	t.deepEqual(statisticsIn(await unpackStatistics(packed)), statistics);
	packed[20] ^= 1;
	await t.throwsAsync(unpackStatistics(packed));
});

const historyOf = async root => readHistory(await openRun(root), 100, control);

function writeLayers(root, step, first, second) {
	const tensors = {'layers.0.weight': f32([2], first), 'layers.1.weight': f32([2], second)};
	return writeTrainerSave(root, step, {tensors, logged: {loss: 30 / step}, age: 3600 - step});
}

test('history measures each layer, outlives the rotation, and names the last save before a NaN', async t => {
	const root = makeTree(t);
	writeLayers(root, 10, [3, 4], [1, 0]);
	writeLayers(root, 20, [3.3, 4.4], [1.01, 0]);
	t.like(await historyOf(root), {findings: [], last_good: null});

	fs.rmSync(path.join(root, 'checkpoint-10'), {recursive: true});
	writeLayers(root, 30, [3.4, 4.5], [Number.NaN, 0]);
	const {saves, layers: [layer], findings, curves, last_good: lastGood, resume} = await historyOf(root);
	t.deepEqual(saves.map(save => [save.step, save.path !== null]), [[10, false], [20, true], [30, true]]);
	t.deepEqual([layer.name, layer.norms[0], layer.changes[1].toFixed(5)], ['layers.0', 5, '0.01000']);
	t.like(findings, [{kind: 'non-finite', tensor: 'layers.1.weight', step: 30}]);
	t.deepEqual(curves.loss, [[30, 1]]);
	t.is(lastGood.name, 'checkpoint-20');
	t.regex(resume, /resume_from_checkpoint=".*checkpoint-20"/);
});

test('the curves are reported before any save is read', async t => {
	const root = makeTree(t);
	writeLayers(root, 10, [3, 4], [1, 0]);
	const run = await openRun(root);
	const partials = [];
	const onPartial = partial => partials.push({...partial, verdict: run.rows[0].save.verdict});
	const whole = await readHistory(run, 100, control, {onPartial});
	t.like(partials, [{curves: {loss: [[10, 3]]}, unread: 1, verdict: undefined}]);
	t.like(whole, {unread: 0, saves: [{step: 10}]});
});

test('the statistics of an earlier attempt are left out of a restarted run\'s history', async t => {
	const root = makeTree(t);
	writeTrainerSave(root, 20, {age: 9000});
	await historyOf(root);
	fs.rmSync(path.join(root, 'checkpoint-20'), {recursive: true});
	writeTrainerSave(root, 10);
	const {saves} = await historyOf(root);
	t.deepEqual(saves.map(({step}) => step), [10]);
});

test('a tensor that has turned to zeros shows in verify and in the list', async t => {
	const root = makeTree(t);
	await verifyAndStore(writeLayers(root, 10, [3, 4], [0.1, 0]), {}, control);
	const save = writeLayers(root, 20, [3, 4.1], [0, 0]);
	t.deepEqual(await deadTensorWarnings(save, await verifyAndStore(save, {}, control)), [
		'layers.1.weight is all zeros, which was not so in checkpoint-10.',
	]);
	t.like(await listOf(root), [{anomaly: null}, {anomaly: 'dead tensor: layers.1.weight is all zeros'}]);
});
