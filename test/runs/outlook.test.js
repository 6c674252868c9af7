import test from 'ava';
import {badTrainerPick, findAlerts} from '#source/runs/alerts.js';
import {noLog} from '#source/runs/logs/run-log.js';
import {cadenceOf, forecastDisk} from '#source/runs/outlook.js';

const minute = 60_000;

function row(step, status = 'ok', metadata = {}) {
	const isVerified = ['ok', 'corrupt', 'non-finite'].includes(status);
	const verdict = isVerified ? {status, problems: []} : undefined;
	return {status, save: {name: `step_${step}`, kind: 'step', number: step, metadata, verdict}};
}

function alertsOf({rows = [row(1)], ...situation}) {
	const resume = rows.findLast(({status}) => status === 'ok');
	const usual = {log: noLog, trackers: [], cadence: {}, stallSeconds: 120, now: 0};
	const alerts = findAlerts({rows, resume, ...usual, ...situation});
	return alerts.map(({kind}) => kind);
}

test('the cadence is the median gap, so one long stop does not change it', t => {
	const points = [0, 10, 20, 500, 510].map((minutes, index) => ({time: minutes * minute, bytes: 100 + index}));
	t.deepEqual(cadenceOf(points), {interval: 10 * minute, bytes: 104, lastTime: 510 * minute});
});

test('checkpoints that were copied in all at once have no cadence', t => {
	t.is(cadenceOf([0, 5, 9, 12].map(time => ({time, bytes: 1}))).interval, undefined);
});

test('the disk is full when the first save that does not fit is due', t => {
	const cadence = {interval: 10 * minute, bytes: 100, lastTime: 0};
	t.deepEqual(forecastDisk(350, 0, cadence, minute), {saves: 3, fullAt: 40 * minute});
	t.like(forecastDisk(60, 40, cadence, minute), {saves: 1});
	t.deepEqual(forecastDisk(350, 0, {}, minute), {});
});

test('a next save that will not fit is an alert, whether bytes or inodes are short', t => {
	t.deepEqual(alertsOf({cadence: {bytes: 100}, disk: {free: 99, saves: 0}}), ['disk']);
	t.deepEqual(alertsOf({cadence: {bytes: 100}, disk: {free: 100, saves: 1}}), []);
	t.deepEqual(alertsOf({disk: {free: 0, isOutOfInodes: true}}), ['disk']);
});

test('a save is overdue well past its usual time, unless one is being written', t => {
	const cadence = {interval: 10 * minute, lastTime: 0};
	t.deepEqual(alertsOf({cadence, now: 16 * minute}), []);
	t.deepEqual(alertsOf({cadence, now: 18 * minute}), ['overdue']);
	t.deepEqual(alertsOf({cadence, now: 18 * minute, rows: [row(1, 'writing')]}), []);
});

test('a run that has finished, or whose newest save has not been read yet, is not overdue and needs no room', t => {
	const situation = {cadence: {interval: minute, lastTime: 0, bytes: 9}, disk: {free: 0, saves: 0}, now: 99 * minute};
	t.deepEqual(alertsOf(situation), ['disk', 'overdue']);
	t.deepEqual(alertsOf({...situation, rows: [row(1, 'ok', {isFinished: true})]}), []);
	t.deepEqual(alertsOf({...situation, rows: [row(1, 'unchecked', null)]}), []);
});

test('a save that has stalled is not also overdue', t => {
	const situation = {cadence: {interval: minute, lastTime: 0}, now: 99 * minute, rows: [row(1), row(2, 'stalled')]};
	t.deepEqual(alertsOf(situation), ['resume', 'stalled']);
});

test('damage stops being an alert once a later save is good', t => {
	t.deepEqual(alertsOf({rows: [row(1), row(2, 'corrupt')]}), ['resume', 'corrupt']);
	t.deepEqual(alertsOf({rows: [row(1), row(2, 'corrupt'), row(3)]}), []);
});

test('a tracker file decides what the trainer would pick, and otherwise the highest step does', t => {
	const rows = [row(1), row(2, 'stalled')];
	const pick = value => badTrainerPick(rows, value ? [{file: 'latest', value}] : [])?.message;
	t.is(pick(), 'a restart would pick step_2, which is unfinished');
	t.is(pick('step_1'), undefined);
	t.is(pick('2'), 'latest names step_2, which is unfinished');
	t.is(pick('step_9'), 'latest names step_9, which is not there');
});
