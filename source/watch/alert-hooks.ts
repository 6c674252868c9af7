import {spawn} from 'node:child_process';
import {setTimeout} from 'node:timers/promises';
import {environment} from '../core/environment.js';
import {formatDuration} from '../core/text.js';
import type {Row} from '../runs/rows.js';
import {stepOf} from '../runs/save.js';
import {childVariable} from '../storage/host/child-process.js';

/** Each becomes an environment variable with `CKPTOP_` in front. */
export type HookVariables = Record<string, string | number | undefined>;

export type HookCall = {
	variables: HookVariables;
	/** Hears what went wrong, as the end of a sentence about the command. */
	onTrouble: (trouble: string) => void;
};

export function variablesOf(row: Row | undefined, root: string): HookVariables {
	return {RUN: root, NAME: row?.save.name, PATH: row?.save.path, STEP: row && stepOf(row.save), STATUS: row?.status};
}

/** Values reach a hook only as variables, so no name becomes code. */
export function hookEnvironment(variables: HookVariables): NodeJS.ProcessEnv {
	const env: NodeJS.ProcessEnv = {...environment(), [childVariable]: undefined};
	for (const [name, value] of Object.entries(variables)) {
		env[`CKPTOP_${name}`] = String(value ?? '').replaceAll('\0', '');
	}

	return env;
}

/** Runs a user's shell command for each alert, one call after another. */
export class AlertHook {
	/** Resolves once every call so far has ended, or has been reported. */
	settled = Promise.resolve();
	private readonly command: string;
	private readonly patience: number;

	/** A command that outlasts `patience` milliseconds is reported, and no longer waited for. It is never killed. */
	constructor(command: string, {patience = 10_000} = {}) {
		this.command = command;
		this.patience = patience;
	}

	call(call: HookCall): void {
		this.settled = this.settled.then(async () => this.takeTurn(call));
	}

	private async takeTurn({variables, onTrouble}: HookCall): Promise<void> {
		const ended = new AbortController();
		// In a session of its own, it cannot write to our terminal and does not get our Ctrl-C.
		const env = hookEnvironment(variables);
		const child = spawn(this.command, {shell: true, detached: true, stdio: 'ignore', env});
		child.unref();
		child.on('error', error => {
			ended.abort();
			onTrouble(`could not be run: ${error.message}`);
		});
		child.on('exit', (status, signal) => {
			ended.abort();
			if (status !== 0) {
				onTrouble(`ended with ${signal ?? `status ${status}`}`);
			}
		});
		if (await setTimeout(this.patience, true, {signal: ended.signal, ref: false}).catch(() => false)) {
			onTrouble(`is still running after ${formatDuration(this.patience / 1000)}`);
		}
	}
}
