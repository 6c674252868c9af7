import process from 'node:process';
import type {Command} from 'commander';
import {writeFinishedRuns} from '../ui/demo/finished-runs.js';
import {DemoTrainer} from '../ui/demo/trainer.js';
import type {JobOptions} from '../watch/jobs/command-line.js';
import {remove} from '../storage/files.js';
import {makeTemporaryDirectory} from '../storage/local/disk.js';
import {join} from '../storage/location.js';
import {type JsonFlag, addGuardFlags, addReadFlags} from './flags/common.js';
import {addMouseFlag} from './flags/run.js';
import {watchRun} from './runners/watch.js';

type Flags = JsonFlag & JobOptions & {oneRun?: boolean};

export const examples = ['ckptop demo', 'ckptop demo --one-run'];

export function define(command: Command): void {
	command.option('--one-run', 'show only the run that is training, not a sweep of three');
	addMouseFlag(addGuardFlags(addReadFlags(command))).action(demo);
}

async function demo(flags: Flags): Promise<void> {
	const ended = new AbortController();
	const end = (): void => {
		ended.abort();
	};

	for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) {
		process.on(signal, end);
	}

	const home = makeTemporaryDirectory('ckptop-');
	process.once('exit', () => {
		remove(home);
	});
	// The demo's verdicts are deleted with it.
	process.env['XDG_STATE_HOME'] = join(home, 'state');

	const sweep = join(home, 'demo');
	const liveRun = join(sweep, flags.oneRun ? 'checkpoints' : 'lr3e-4');
	if (!flags.oneRun) {
		writeFinishedRuns(sweep);
	}

	const trainer = new DemoTrainer(liveRun);
	await trainer.begin();
	if (ended.signal.aborted) {
		return;
	}

	const options = {...flags, directory: flags.oneRun ? liveRun : sweep, stallAfter: 4, verifyAll: true};
	// Whichever ends first ends the other, and both are waited for before an error is thrown.
	const tasks = [watchRun(options, ended.signal), trainer.run(ended.signal)].map(async task => task.finally(end));
	await Promise.allSettled(tasks);
	await Promise.all(tasks);
}
