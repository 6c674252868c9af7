import {setImmediate} from 'node:timers/promises';
import test from 'ava';
import {runChild} from '#source/watch/jobs/child.js';
import {JobQueue} from '#source/watch/jobs/queue.js';

/** A queue whose children are fakes that end when told to. */
function makeQueue(options) {
	const children = [];
	const run = () => {
		const child = {heard: [], send: ({type}) => child.heard.push(type), cancel: () => child.heard.push('cancel')};
		child.outcome = new Promise(resolve => {
			child.end = async (error, errorCode) => {
				resolve({results: [], warnings: [], error, errorCode});
				await setImmediate();
			};
		});
		children.push(child);
		return child;
	};

	const queue = new JobQueue({onChange: () => undefined, run, ...options});
	return {
		queue,
		children,
		add: (kind, request) => queue.add({kind, subject: '', argv: [], reads: [], ...request}),
		states: () => queue.jobs.map(({state}) => state),
		async skipWait() {
			queue.advance({}, Date.now() + 60_000);
			await setImmediate();
		},
	};
}

test('conversions take turns, and hold up neither a verification nor a job on Slurm', async t => {
	const {add, states, children} = makeQueue();
	add('export');
	add('reshard');
	add('verify');
	add('average', {argv: ['--slurm']});
	t.deepEqual(states(), ['running', 'queued', 'running', 'running']);
	await children[0].end('It broke.');
	t.deepEqual(states(), ['failed', 'running', 'running', 'running']);
});

test('a pause suspends running jobs and holds new ones, but not a delete', t => {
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

test('a job that lacks disk space waits with the reason, and starts again only once there is room', async t => {
	let hasRoom = false;
	const {queue, add, children, skipWait} = makeQueue({hasRoomFor: async () => hasRoom});
	const {ended} = add('export');
	await children[0].end('It does not fit.', 'not-enough-disk');
	await skipWait();
	t.like(queue.jobs, [{state: 'waiting', reason: 'It does not fit.'}]);
	t.is(children.length, 1);

	hasRoom = true;
	await skipWait();
	await children[1].end();
	t.like(await ended, {state: 'done', error: undefined});
});

test('the error code decides whether a job waits, not the message', async t => {
	const {add, states, children} = makeQueue();
	add('verify');
	add('export');
	add('pin', {isAutomatic: true});
	await children[0].end('Not enough memory.txt does not exist.', 'ENOENT');
	await children[1].end('Taken.', 'destination-locked');
	await children[2].end('Taken.', 'destination-locked');
	t.deepEqual(states(), ['failed', 'failed', 'waiting']);
});

test('a job that finishes just as it is cancelled is done', async t => {
	const {queue, add, states, children} = makeQueue();
	queue.cancel(add('export').id);
	queue.cancel(add('verify').id);
	await children[0].end();
	await children[1].end('Cancelled by SIGTERM.');
	t.deepEqual(states(), ['done', 'cancelled']);
});

test('a change replaces that job\'s object and no other', async t => {
	const {queue, add, children} = makeQueue();
	add('export');
	add('verify');
	const before = queue.jobs;
	await children[1].end();
	t.is(queue.jobs[0], before[0]);
	t.deepEqual([before[1].state, queue.jobs[1].state], ['running', 'done']);
});

test('old automatic jobs are forgotten before those that the user asked for', async t => {
	const {queue, add, children} = makeQueue();
	const {id} = add('export');
	await children[0].end();
	for (let count = 0; count < 300; count++) {
		add('verify', {isAutomatic: true});
		// eslint-disable-next-line no-await-in-loop
		await children.at(-1).end();
	}

	t.is(queue.jobs.length, 100);
	t.is(queue.jobs[0].id, id);
});

test('the error of a real child comes back with its code', async t => {
	const outcome = await runChild(['list', '/no/such/run']).outcome;
	t.like(outcome, {error: '/no/such/run does not exist.', errorCode: 'ENOENT', results: []});
});
