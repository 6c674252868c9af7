import {type ChildProcess, spawn} from 'node:child_process';
import {setTimeout} from 'node:timers/promises';
import {childVariable} from '../storage/host/child-process.js';
import {environment} from '../core/environment.js';
import {formatDuration} from '../core/text.js';

/** Each becomes an environment variable with `CKPTOP_` in front. */
export type HookVariables = Record<string, string | number | undefined>;

export type HookCall = {
	variables: HookVariables;
	/** Asked when the call's turn comes. */
	isWanted?: () => Promise<boolean>;
	/** Hears what went wrong, as the end of a sentence about the command. */
	onTrouble: (trouble: string) => void;
};

export type HookOptions = {
	/** A command that runs for longer than this many milliseconds is reported. It is never killed. */
	patience: number;
	/** Whether later calls keep waiting for a command that has been reported. */
	waitsWhenStuck: boolean;
};

/** Runs a user's shell command, one call after another. Values reach it only as variables, so no name becomes code. */
export class Hook {
	private readonly command: string;
	private readonly options: HookOptions;
	private readonly running = new Set<ChildProcess>();
	private lastCall = Promise.resolve();
	private isStopped = false;

	constructor(command: string, options: HookOptions) {
		this.command = command;
		this.options = options;
	}

	call(call: HookCall): void {
		this.lastCall = this.lastCall.then(async () => this.takeTurn(call));
	}

	/** A command that has begun is left to finish, since it may be an evaluation that is hours in. */
	stop(): void {
		this.isStopped = true;
		for (const child of this.running) {
			child.unref();
		}
	}

	private async takeTurn({variables, isWanted, onTrouble}: HookCall): Promise<void> {
		if (this.isStopped || await isWanted?.().catch(() => false) === false) {
			return;
		}

		const {patience, waitsWhenStuck} = this.options;
		const ended = new AbortController();
		const finished = this.spawn(variables).then(failure => {
			ended.abort();
			if (failure !== undefined) {
				onTrouble(failure);
			}
		});
		const isStuck = await setTimeout(patience, true, {signal: ended.signal, ref: false}).catch(() => false);
		if (isStuck) {
			onTrouble(`is still running after ${formatDuration(patience / 1000)}`);
		}

		if (waitsWhenStuck) {
			await finished;
		}
	}

	/** Resolves to what went wrong, if anything. */
	private async spawn(variables: HookVariables): Promise<string | undefined> {
		const env: NodeJS.ProcessEnv = {...environment(), [childVariable]: undefined};
		for (const [name, value] of Object.entries(variables)) {
			env[`CKPTOP_${name}`] = String(value ?? '').replaceAll('\0', '');
		}

		// In a session of its own, it cannot write to our terminal and does not get our Ctrl-C.
		const child = spawn(this.command, {shell: true, detached: true, stdio: 'ignore', env});
		this.running.add(child);
		const failure = await new Promise<string | undefined>(resolve => {
			child.on('error', error => {
				resolve(`could not be run: ${error.message}`);
			});
			child.on('exit', (status, signal) => {
				resolve(status === 0 ? undefined : `ended with ${signal ?? `status ${status}`}`);
			});
		});
		this.running.delete(child);
		return failure;
	}
}
