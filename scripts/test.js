// Runs the test files in several ava processes. The tests of one file must run one at a time, since they share their
// process, and with that setting ava also runs one file at a time. The arguments are handed to ava.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';

process.chdir(path.join(import.meta.dirname, '..'));

// Some files mostly wait, so two cores can take more than two. A machine that has a hundred would be swamped.
const shardCount = Math.min(6, 2 * os.availableParallelism());
const files = fs.readdirSync('test', {recursive: true}).filter(name => name.endsWith('.test.js')).toSorted();

const statuses = await Promise.all(Array.from({length: shardCount}, async (_, shard) => {
	const own = files.filter((_, index) => index % shardCount === shard).map(name => path.join('test', name));
	const words = ['node_modules/.bin/ava', ...process.argv.slice(2), ...own];
	const ava = spawn(process.execPath, words, {stdio: 'inherit'});
	const [status] = await once(ava, 'close');
	return status;
}));
process.exitCode = statuses.every(status => status === 0) ? 0 : 1;
