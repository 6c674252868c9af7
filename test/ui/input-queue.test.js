import {setImmediate} from 'node:timers/promises';
import test from 'ava';
import {InputQueue} from '#source/ui/input/queue.js';

// The queue hands on input in an immediate of its own, which comes before this one.
const drained = async () => setImmediate();

function queueWithTwoHolds() {
	const queue = new InputQueue();
	const handled = [];
	queue.handler = ({key}) => handled.push(key);
	const releases = [queue.hold(), queue.hold()];
	queue.push({type: 'key', key: 'enter'});
	return {queue, handled, releases};
}

for (const first of [0, 1]) {
	test(`input waits for both of two holds, when hold ${first} ends first`, async t => {
		const {handled, releases} = queueWithTwoHolds();
		t.true(releases[first]());
		await drained();
		t.deepEqual(handled, []);
		t.true(releases[1 - first]());
		await drained();
		t.deepEqual(handled, ['enter']);
	});
}

test('Escape ends every hold, and discards what was typed before it', async t => {
	const {queue, handled, releases} = queueWithTwoHolds();
	queue.push({type: 'key', key: 'escape'});
	await drained();
	t.deepEqual([handled, releases.map(release => release())], [['escape'], [false, false]]);
});
