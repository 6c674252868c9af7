// Runs the real commands, and the workers' real code, in this thread, since thousands of runs cannot each start a
// process. Tests that use it must be serial.
import assert from 'node:assert/strict';
import {EventEmitter} from 'node:events';
import fs from 'node:fs';
import {syncBuiltinESMExports} from 'node:module';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import threads from 'node:worker_threads';
import {Command, CommanderError} from 'commander';
import {intercept} from './intercept.js';
import {UsageError, UserError} from '#source/core/errors.js';
import {openChunk} from '#source/formats/codecs/torch/chunk.js';
import {commands} from '#source/cli/index.js';
import {printFailure} from '#source/cli/output/print.js';
import {serve} from '#source/engine/worker/serve.js';
import {verifyCheckpoint} from '#source/models/examine/verify.js';

process.env.CKPTOP_MEMORY_FLOOR = '0';
process.env.CKPTOP_JOBS = '2';
process.env.XDG_STATE_HOME = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-state-'));
process.once('exit', () => fs.rmSync(process.env.XDG_STATE_HOME, {recursive: true, force: true}));

// eslint-disable-next-line unicorn/prefer-event-target -- A Worker is an EventEmitter.
class WorkerInThisThread extends EventEmitter {
	// eslint-disable-next-line unicorn/prefer-event-target -- So is its port.
	port = Object.assign(new EventEmitter(), {postMessage: reply => this.emit('message', reply)});

	constructor(workerData) {
		super();
		Object.assign(threads, {workerData, parentPort: this.port});
		syncBuiltinESMExports();
		serve(openChunk);
	}

	postMessage(steps) {
		this.pending = setImmediate(() => {
			threads.parentPort = this.port;
			syncBuiltinESMExports();
			this.port.emit('message', steps);
		});
	}

	async terminate() {
		clearImmediate(this.pending);
	}
}

// The bucket thread stays a real one, since this thread blocks on its replies.
threads.Worker = new Proxy(threads.Worker, {
	construct(Worker, [url, options]) {
		const isEngineWorker = String(url) === import.meta.resolve('#worker');
		return isEngineWorker ? new WorkerInThisThread(options.workerData) : new Worker(url, options);
	},
});
syncBuiltinESMExports();

/**
Resolves to `{code, stdout, stderr}`. Any error that the program would call unexpected is thrown.
With `hook`, the file operations below `root` are intercepted.
*/
export async function run(words, {root, hook} = {}) {
	const {define} = await commands.find(({name}) => name === words[0]).load();
	const command = new Command().exitOverride().option('--json');
	define(command);

	const printed = {stdout: '', stderr: ''};
	for (const name of Object.keys(printed)) {
		process[name].write = text => {
			printed[name] += text;
		};
	}

	const restore = hook && intercept(root, hook);
	try {
		await command.parseAsync(words.slice(1).map(String), {from: 'user'}).catch(error => {
			if (!(error instanceof UserError || error instanceof CommanderError)) {
				throw error;
			}

			printFailure(error instanceof UserError ? error : new UsageError(error.message));
		});
		return {code: process.exitCode ?? 0, ...printed};
	} finally {
		restore?.();
		delete process.stdout.write;
		delete process.stderr.write;
		process.exitCode = 0;
	}
}

/** The JSON result of a command that must succeed. */
export async function succeed(words) {
	const {code, stdout, stderr} = await run([...words, '--json']);
	assert.equal(code, 0, stderr);
	return JSON.parse(stdout);
}

/** What a command that must be refused says. */
export async function refusal(words, options) {
	const {code, stderr} = await run(words, options);
	assert.equal(code, 1, `${words.join(' ')} was not refused. ${stderr}`);
	return stderr;
}

/** The verdict, or `{status: 'refused', message}` if there is none. */
export async function verdictOf(source, options = {}) {
	try {
		const verdict = await verifyCheckpoint(source, options, {jobs: 2});
		return {...verdict, message: verdict.problems[0]?.message};
	} catch (error) {
		if (error instanceof UserError) {
			return {status: 'refused', message: error.message};
		}

		throw error;
	}
}

/** Maps with an asynchronous function, one item after another. */
export async function inTurn(items, work) {
	const results = [];
	for (const item of items) {
		// eslint-disable-next-line no-await-in-loop -- The runs share their files, and this process.
		results.push(await work(item));
	}

	return results;
}

/** The dtype, shape and SHA-256 of each weight, in the form of a fixture's `weights`. */
export async function weightsOf(source) {
	const {weights} = await succeed(['inspect', source, '--digest']);
	return weights;
}
