import {setImmediate} from 'node:timers/promises';
import test from 'ava';
import {runChild} from '#source/jobs/child.js';
import {createYieldPolicy} from '#source/watch/yield-to-saves.js';
import {JobQueue} from '#source/jobs/queue.js';

function makeQueue() {
	const children = [];
	const queue = new JobQueue(() => undefined, () => {
		const child = {heard: [], send: ({type}) => child.heard.push(type), cancel: () => child.heard.push('cancel')};
		child.outcome = new Promise(resolve => {
			child.end = async error => {
				resolve({results: [], warnings: [], error});
				await setImmediate();
			};
		});
		children.push(child);
		return child;
	});
	const add = (kind, ...words) => queue.add({
		kind, subject: '', argv: words, reads: [],
	});
	return {
		queue, children, add, states: () => queue.jobs.map(({state}) => state),
	};
}

test('conversions take turns, and hold up neither a verification nor a job on Slurm', async t => {
	const {add, states, children} = makeQueue();
	add('export');
	add('reshard');
	add('verify');
	add('average', '--slurm');
	t.deepEqual(states(), ['running', 'queued', 'running', 'running']);
	await children[0].end('It broke.');
	t.deepEqual(states(), ['failed', 'running', 'running', 'running']);
});

test('a pause stops running jobs and holds new ones, but not a delete', t => {
	const {queue, add, states, children} = makeQueue();
	add('export');
	queue.advance({pause: 'a save is landing'});
	add('verify');
	add('delete');
	t.deepEqual(states(), ['paused', 'waiting', 'running']);
	queue.advance({});
	t.deepEqual(states(), ['running', 'running', 'running']);
	t.deepEqual(children[0].heard, ['pause', 'resume']);
});

test('a job that is refused for headroom waits with the reason, and tries again', async t => {
	const {queue, add, children} = makeQueue();
	const job = add('export');
	await children[0].end('Not enough disk for it.');
	t.like(job, {state: 'waiting', reason: 'Not enough disk for it.'});
	job.retryAt = 0;
	queue.advance();
	await children[1].end();
	t.like(job, {state: 'done', error: undefined});
});

test('a job that finishes just as it is cancelled is done', async t => {
	const {queue, add, states, children} = makeQueue();
	queue.cancel(add('export'));
	queue.cancel(add('verify'));
	await children[0].end();
	await children[1].end('Cancelled by SIGTERM.');
	t.deepEqual(states(), ['done', 'cancelled']);
});

test('old routine jobs are forgotten before those that the user asked for', async t => {
	const {queue, add, children} = makeQueue();
	const own = add('export');
	await children[0].end();
	for (let count = 0; count < 300; count++) {
		add('verify').isAutomatic = true;
		// eslint-disable-next-line no-await-in-loop
		await children.at(-1).end();
	}

	t.is(queue.jobs.length, 100);
	t.is(queue.jobs[0], own);
});

test('work stands aside for 10 s after a save grew, and for a minute at most at a stretch', t => {
	const brief = createYieldPolicy();
	t.deepEqual([0, 9999, 10_000].map(now => brief(0, now)), [true, true, false]);
	const endless = createYieldPolicy();
	t.deepEqual([0, 59_999, 60_000, 119_999, 120_000].map(now => endless(now, now)), [true, true, false, false, true]);
});

test('the refusal of a real child comes back as its error', async t => {
	t.like(await runChild(['list', '/no/such/run']).outcome, {error: '/no/such/run does not exist.', results: []});
});
