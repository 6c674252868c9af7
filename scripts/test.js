// Runs the test files in several ava processes. The tests of one file must run one at a time, since they share their
// process, and with that setting ava also runs one file at a time. Its arguments are handed to ava,
// but for `--quick`.
import {spawn} from 'node:child_process';
import {once} from 'node:events';
import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import pMap from 'p-map';

process.chdir(path.join(import.meta.dirname, '..'));

// The watcher's jobs run at the lowest priority, and would starve beside tests that had the usual one.
os.setPriority(Math.max(os.getPriority(), 18));

// Some files mostly wait, so two cores can take more than two. A machine that has a hundred would be swamped.
const concurrency = Math.min(6, 2 * os.availableParallelism());
const filesInBatch = 8;
const needsServer = /^(?:slurm|s3)\//;
// These inject faults, wait on other processes or draw the app.
const slow = /^(?:faults|terminal|ui|watch|storage\/s3)\/|bucket|watch|nothing-lost/;
const isQuick = process.argv.includes('--quick');
const options = process.argv.slice(2).filter(word => word !== '--quick');
const files = fs.readdirSync('test', {recursive: true}).toSorted()
	.filter(name => name.endsWith('.test.js') && !needsServer.test(name));

// The slow files go first, so that the others fill their pauses and all processes end together.
const batches = [
	...isQuick ? [] : inBatches(files.filter(name => slow.test(name))),
	...inBatches(files.filter(name => !slow.test(name))),
];
const statuses = await pMap(batches, async batch => {
	const paths = batch.map(name => path.join('test', name));
	const ava = spawn(process.execPath, ['node_modules/.bin/ava', ...options, ...paths], {stdio: 'inherit'});
	const [status] = await once(ava, 'close');
	return status;
}, {concurrency});
process.exitCode = statuses.every(status => status === 0) ? 0 : 1;

/** Neighbouring files take about as long as each other, so they are dealt out in turn. */
function inBatches(names) {
	const count = Math.ceil(names.length / filesInBatch);
	return Array.from({length: count}, (_, batch) => names.filter((name, index) => index % count === batch));
}
