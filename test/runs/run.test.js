import test from 'ava';
import {findAlerts} from '#source/runs/alerts.js';
import {noLog} from '#source/runs/logs/run-log.js';
import {entriesAmong} from '#source/runs/entries.js';
import {Run} from '#source/runs/run.js';
import {lastingName, outputName} from '#source/runs/save.js';
import {statusOf} from '#source/runs/status.js';

const minute = 60_000;
const now = 1000 * minute;

/** Assesses a run given as `{name: {at, step, bytes, status, norm, dead}}`, where `at` is a time in minutes. */
function assess(saves, trackers = []) {
	const entries = entriesAmong('/run', Object.keys(saves).map(name => ({name, kind: 'directory'})));
	const rows = entries.map(entry => {
		const {at = 0, step, bytes = 1, status = 'ok', norm = 1, dead = [], signature = entry.name} = saves[entry.name];
		const fileSummary = {writtenAt: at * minute, bytes, names: [''], fileCount: 1};
		const verdict = {status, norm, signature, problems: [], dead_tensors: dead};
		return {status, save: {...entry, fileSummary, metadata: {format: 'torch', step}, verdict}};
	});
	return new Run(rows, {root: '/run', trackers, now});
}

const namesOf = rows => rows.map(({save}) => save.name);
const orderOf = saves => namesOf(assess(saves).rows);
const anomaliesOf = saves => assess(saves).rows.map(({anomaly}) => anomaly);
const withNorms = norms => Object.fromEntries(Object.entries(norms).map(([step, norm]) => [`step_${step}`, {norm}]));

test('a final model sorts as the newest, unless the run went on after it', t => {
	t.deepEqual(orderOf({final: {at: 2}, step_1: {at: 1}, step_2: {at: 2}}), ['step_1', 'step_2', 'final']);
	t.deepEqual(orderOf({final: {at: 1}, step_1: {at: 1}, step_2: {at: 9}}), ['step_1', 'final', 'step_2']);
	t.deepEqual(orderOf({'init.pt': {at: 9}, step_1: {at: 1}}), ['init.pt', 'step_1']);
});

test('a save named for its epoch that has no step yet follows the one before it', t => {
	const epochs = {'epoch=1.ckpt': {step: 200}, 'epoch=2.ckpt': {}, 'epoch=0.ckpt': {step: 100}};
	const saves = {...epochs, 'best.ckpt': {step: 150}};
	t.deepEqual(orderOf(saves), ['epoch=0.ckpt', 'best.ckpt', 'epoch=1.ckpt', 'epoch=2.ckpt']);
});

test('in a reused directory, the higher steps of the earlier run sort first, on a timeline of their own', t => {
	const {rows, timelines} = assess({step_100: {at: 900}, step_200: {at: 910}, step_900: {at: 1}, step_1000: {at: 2}});
	t.deepEqual(namesOf(rows), ['step_900', 'step_1000', 'step_100', 'step_200']);
	t.deepEqual(timelines.map(timeline => namesOf(timeline)), [['step_100', 'step_200'], ['step_900', 'step_1000']]);
	t.like(findAlerts({log: noLog, rows, trackers: [], cadence: {}, stallSeconds: 120, now}), [
		{kind: 'resume', message: 'a restart would pick step_1000, which was left by an earlier attempt'},
	]);
});

const doubtfulRestarts = {
	'large saves were written back to back, as by a copy': [{step_1000: {at: 0}, step_900: {at: 10, bytes: 80e9}}],
	'the later save is unfinished': [{step_1000: {at: 0}, step_900: {at: 10, status: 'writing'}}],
	'the tracker names the highest step': [{step_1000: {at: 0}, step_900: {at: 10}}, [{value: 'step_1000'}]],
};

for (const [doubt, [saves, trackers]] of Object.entries(doubtfulRestarts)) {
	test(`where ${doubt}, the order stays by step, yet both ends get a timeline`, t => {
		const {rows, timelines, orderNote} = assess(saves, trackers);
		t.deepEqual(namesOf(rows), ['step_900', 'step_1000']);
		t.is(timelines.length, 2);
		t.regex(orderNote, /may have been restarted/);
	});
}

test('neither a damaged save nor a time in the future suggests a restart', t => {
	t.is(assess({step_1: {at: 900, status: 'corrupt'}, step_2: {at: 1}}).orderNote, undefined);
	t.is(assess({step_1: {at: 2000}, step_2: {at: 1}}).orderNote, undefined);
});

test('a norm that jumps is flagged, and one that climbs steadily is not', t => {
	const jumping = withNorms({1: 100, 2: 101, 3: 150, 4: 151});
	t.deepEqual(anomaliesOf(jumping), [undefined, undefined, 'norm up 49%', undefined]);
	t.false(anomaliesOf(withNorms({1: 100, 2: 109, 3: 125, 4: 145})).some(Boolean));
});

test('a norm is judged per step, so a gap left by rotation is no jump', t => {
	t.false(anomaliesOf(withNorms({5: 100, 40: 200, 45: 215})).some(Boolean));
	t.false(anomaliesOf(withNorms({5: 100, 10: 102, 80: 135, 85: 137})).some(Boolean));
});

test('a save with the weights of the last good one before it is flagged', t => {
	const saves = {step_1: {signature: 'x'}, step_2: {status: 'corrupt'}, step_3: {signature: 'x'}};
	t.is(anomaliesOf(saves)[2], 'same weights as step_1');
});

test('a tensor that has died is flagged for as long as it is dead, and one that began as zeros is not', t => {
	const bias = {tensor: 'bias', kind: 'zeros'};
	const expert = {tensor: 'w', expert: 2, kind: 'denormals'};
	const deadInEach = [[bias], [bias], [bias, expert], [expert]];
	const saves = Object.fromEntries(deadInEach.map((dead, step) => [`step_${step}`, {dead}]));
	const message = 'dead tensor: expert 2 of w is all denormals';
	t.deepEqual(anomaliesOf(saves), [undefined, undefined, message, message]);
});

test('a file that is overwritten in place gets its step, or else its time, in the names of its pin and export', t => {
	const [nameless, last, numbered] = assess({'ckpt.pt': {}, 'last.ckpt': {step: 400}, 'step_500.pt': {}}).rows;
	t.deepEqual([lastingName(last.save), outputName(last.save)], ['last-step400.ckpt', 'last-step400']);
	t.is(outputName(nameless.save), 'ckpt-19700101T000000Z');
	t.is(outputName(numbered.save), 'step_500');
});

test('an mtime in the future does not hide that a save is corrupt', t => {
	const save = {name: 'step_1', path: '/run/step_1', metadata: {format: 'hf', problem: {status: 'corrupt'}}};
	t.is(statusOf({...save, changedAt: now - 1000}, now), 'writing');
	t.is(statusOf({...save, changedAt: now + (180 * minute)}, now), 'corrupt');
});
