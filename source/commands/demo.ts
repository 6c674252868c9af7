import fs from 'node:fs';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import type {Command} from 'commander';
import type {JobOptions} from '../jobs/command-line.js';
import {DemoTrainer} from '../demo/trainer.js';
import {type JsonFlag, addGuardFlags, addReadFlags} from './flags/common.js';
import {addMouseFlag} from './flags/run.js';
import {watchRun} from './runners/watch.js';

export function define(command: Command): void {
	addMouseFlag(addGuardFlags(addReadFlags(command))).action(demo);
}

async function demo(flags: JsonFlag & JobOptions): Promise<void> {
	const abort = new AbortController();
	for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
		process.on(signal, () => {
			abort.abort();
		});
	}

	const home = fs.mkdtempSync(path.join(os.tmpdir(), 'ckptop-'));
	process.once('exit', () => {
		fs.rmSync(home, {recursive: true, force: true, maxRetries: 3});
	});
	// Its verdicts go with it.
	process.env['XDG_STATE_HOME'] = path.join(home, 'state');

	const directory = path.join(home, 'demo', 'checkpoints');
	const trainer = new DemoTrainer(directory);
	await trainer.begin();
	if (!abort.signal.aborted) {
		const watching = watchRun({
			...flags, directory, stallAfter: 4, verifyAll: true,
		}, abort.signal);
		// Whichever ends first ends the other.
		const tasks = [watching, trainer.run(abort.signal)].map(async task => task.finally(() => {
			abort.abort();
		}));
		await Promise.allSettled(tasks);
		await Promise.all(tasks);
	}
}
