import {type ChildProcess, spawn} from 'node:child_process';
import process from 'node:process';
import {childVariable} from '../jobs/messages.js';

/** Runs a user's shell commands one after another. Values reach them only as variables, so no name can become code. */
export class HookRunner {
	private last: Promise<unknown> = Promise.resolve();
	private running: ChildProcess | undefined;
	private isStopped = false;

	/** Resolves to what went wrong, if anything. `isWanted` is asked when its turn comes. */
	async run(command: string, values: Record<string, string | number | undefined>, isWanted = async () => true): Promise<string | undefined> {
		const result = this.last.then(async () => !this.isStopped && await isWanted() ? this.spawn(command, values) : undefined);
		this.last = result;
		return result;
	}

	/** A command that has begun is left to finish: it may be an evaluation that is hours in. */
	stop(): void {
		this.isStopped = true;
		this.running?.unref();
	}

	private async spawn(command: string, values: Record<string, string | number | undefined>): Promise<string | undefined> {
		const variables = Object.entries(values).map(([name, value]) => [`CKPTOP_${name}`, String(value ?? '').replaceAll('\0', '')] as const);
		// Its own session keeps it away from our terminal, and from our Ctrl-C.
		const child = spawn(command, {
			shell: true, detached: true, stdio: 'ignore', env: {...process.env, [childVariable]: undefined, ...Object.fromEntries(variables)},
		});
		this.running = child;
		return new Promise(resolve => {
			child.on('error', error => {
				resolve(`could not be run: ${error.message}`);
			}).on('exit', (code, signal) => {
				resolve(code === 0 ? undefined : `ended with ${signal ?? `status ${code}`}`);
			});
		});
	}
}
