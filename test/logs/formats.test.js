// The fixtures come from the real writers. fixtures/make.py says which values it logged.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import test from 'ava';
import {makeTree} from '../helpers/tree.js';
import {eventsOf, logEvents, rowsOf} from './helpers/events.js';
import {LogReader} from '#source/runs/logs/reader.js';

const fixture = name => path.join(import.meta.dirname, 'fixtures', name);
const requestFor = log => ({root: path.dirname(log), named: [log], saves: []});
const read = log => new LogReader().read(requestFor(log));
const curve = (steps, valueAt) => steps.map(step => [step, valueAt(step)]);
const stepsOf = points => points?.map(([step]) => step);
const oneToEight = [1, 2, 3, 4, 5, 6, 7, 8];

test('torch\'s scalars are read in both styles, with a curve for each series, and nothing else', t => {
	t.deepEqual(read(fixture('torch')).curves, {
		loss: curve(oneToEight, step => Math.fround(8 / step)),
		exact: curve(oneToEight, step => step / 3),
		single: curve(oneToEight, step => step / 4),
		acc_train: [[4, 0.5], [8, 1]],
		acc_val: [[4, 0.25], [8, 0.5]],
	});
});

test('tensorboardX\'s purge_step drops every tag from there on, and its buffer is allowed for', t => {
	const {curves, pulse} = read(fixture('tensorboardx'));
	t.deepEqual(
		curves,
		{loss: curve([1, 2, 3, 4, 5, 6], step => Math.fround((step < 5 ? 8 : 4) / step)), 'val/loss': [[4, 4]]},
	);
	t.true(pulse.longestPause >= 120_000);
});

test('a W&B log gives the Trainer\'s values by its own steps and names, across blocks', t => {
	const steps = oneToEight.map(index => 2 * index);
	const log = read(fixture('run-abc123.wandb'));
	t.deepEqual(log.curves, {
		loss: curve(steps, step => 8 / step),
		grad_norm: curve(steps, step => step === 6 ? Number.NaN : 0.5),
		learning_rate: curve(steps, () => 1e-4),
		eval_loss: [[8, 2], [16, 4]],
	});
	t.like(log, {step: 16, plannedSteps: 40, hasEnded: true, troubles: [], problem: undefined});
});

for (const [name, piece] of [['run-abc123.wandb', 997], ['torch/events.out.tfevents.1.node.1', 211]]) {
	test(`${name} gives the same curves when it arrives in pieces, and no cut is a problem`, t => {
		const bytes = fs.readFileSync(fixture(name));
		const file = path.join(makeTree(t), path.basename(name));
		const reader = new LogReader();
		let log;
		for (let start = 0; start < bytes.length; start += piece) {
			fs.appendFileSync(file, bytes.subarray(start, start + piece));
			log = reader.read(requestFor(file));
			t.is(log.problem, undefined);
		}

		t.deepEqual(log.curves, read(fixture(name)).curves);
	});

	test(`no flipped bit in ${name} throws or gives a wrong value, and a loss before its end is reported`, t => {
		const bytes = fs.readFileSync(fixture(name));
		const file = path.join(makeTree(t), path.basename(name));
		const whole = new Map(read(fixture(name)).curves.loss);
		for (let at = 8; at < bytes.length / 2; at += piece) {
			fs.writeFileSync(file, bytes.with(at, 255 - bytes[at]));
			const {curves, problem} = read(file);
			const loss = curves.loss ?? curves['train/loss'] ?? [];
			t.true(loss.every(([step, value]) => whole.get(step) === value));
			t.true(loss.length === whole.size || problem === `${file} is damaged.`, `at byte ${at}`);
		}
	});
}

test('a tail of zeros is waited at, and read once it is filled', t => {
	const file = logEvents(makeTree(t), rowsOf(1, 2, () => ({loss: 1})));
	const sound = fs.readFileSync(file);
	const more = eventsOf([{step: 3, loss: 1}]);
	const reader = new LogReader();
	fs.appendFileSync(file, Buffer.alloc(more.length));
	t.like(reader.read(requestFor(file)), {step: 2, problem: undefined});
	fs.writeFileSync(file, Buffer.concat([sound, more, eventsOf([{step: 4, loss: 1}])]));
	t.deepEqual(stepsOf(reader.read(requestFor(file)).curves.loss), [1, 2, 3, 4]);
});

const linesOf = rows => rows.map(row => `${JSON.stringify(row)}\n`).join('');

test('verl\'s lines are read once whole, and from the start when a restart has emptied the file', t => {
	const file = path.join(makeTree(t), 'qwen.jsonl');
	const lines = (first, last) =>
		linesOf(rowsOf(first, last, step => ({data: {'actor/grad_norm': step === 2 ? null : 1}})));
	const reader = new LogReader();
	fs.writeFileSync(file, `${lines(1, 2)}{"step":3,"data":{"actor/grad_norm":1}}`);
	t.deepEqual(reader.read(requestFor(file)).curves, {grad_norm: [[1, 1], [2, Number.NaN]]});
	fs.writeFileSync(file, lines(5, 9));
	t.deepEqual(stepsOf(reader.read(requestFor(file)).curves.grad_norm), [5, 6, 7, 8, 9]);
});

test('a restart that LLaMA-Factory appends behind a cut line voids the evaluations that it goes back over', t => {
	const row = (step, values) => ({current_steps: step, total_steps: 40, percentage: step * 2.5, ...values});
	const first = linesOf([
		row(2, {loss: 3}),
		row(2, {eval_loss: 4}),
		row(4, {loss: 2}),
		row(6, {loss: 1}),
		row(6, {eval_loss: 2}),
	]);
	const root = makeTree(t, {'trainer_log.jsonl': `${first}{"current_st${linesOf([row(4, {loss: 2.5, lr: 0.1})])}`});
	const log = new LogReader().read({root, saves: []});
	t.deepEqual(log.curves, {loss: [[2, 3], [4, 2.5]], learning_rate: [[4, 0.1]], eval_loss: [[2, 4]]});
	t.like(log, {plannedSteps: 40, problem: undefined});
});

test('ms-swift\'s fraction gives the step and the plan, and Python\'s NaN is read', t => {
	const root = makeTree(
		t,
		{'logging.jsonl': '{"loss": NaN, "global_step/max_steps": "8/40"}\n{"last_model_checkpoint": null}\n'},
	);
	t.like(new LogReader().read({root, saves: []}), {curves: {loss: [[8, Number.NaN]]}, plannedSteps: 40});
});
