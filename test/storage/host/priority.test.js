import {spawn} from 'node:child_process';
import os from 'node:os';
import process from 'node:process';
import test from 'ava';
import {lowerPriority} from '#source/storage/host/priority.js';

test('a child is given the lowest priority', t => {
	const child = spawn(process.execPath, ['-e', 'process.stdin.resume()']);
	t.teardown(() => child.kill());
	lowerPriority(child.pid);
	t.is(os.getPriority(child.pid), 19);
});
