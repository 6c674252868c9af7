import os from 'node:os';
import process from 'node:process';
import v8 from 'node:v8';
import * as v from 'valibot';
import {UserError} from '../../core/errors.js';
import type {Control} from '../../engine/control.js';
import {parentMessageSchema} from '../../watch/jobs/messages.js';
import type {ReadFlags} from '../flags/common.js';
import {isChild, tellParent} from '../output/print.js';
import {createProgressBar} from '../output/progress-bar.js';

class Cancelled extends UserError {
	override name = 'Cancelled';

	constructor(signal: NodeJS.Signals) {
		super('cancelled', `Cancelled by ${signal}.`, {signal});
		this.exitCode = 128 + os.constants.signals[signal];
	}
}

const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

/**
Runs long work with its progress shown.
A signal, or the exit of the app that forked this process, cancels the work in a way that lets it clean up.
*/
export async function withControl<Result>(
	flags: ReadFlags,
	work: (control: Control) => Promise<Result>,
): Promise<Result> {
	tuneV8ForJobs();
	const abort = new AbortController();
	const bar = createProgressBar();
	let isPaused = false;

	const cancel = (signal: NodeJS.Signals = 'SIGHUP'): void => {
		abort.abort(new Cancelled(signal));
	};

	const onMessage = (message: unknown): void => {
		if (v.is(parentMessageSchema, message)) {
			isPaused = message.type === 'pause';
		}
	};

	for (const signal of signals) {
		process.once(signal, cancel);
	}

	if (isChild) {
		process.on('message', onMessage).once('disconnect', cancel);
		if (!process.connected) {
			cancel();
		}
	}

	try {
		return await work({
			jobs: flags.jobs,
			maxRate: flags.maxRate,
			signal: abort.signal,
			isPaused: () => isPaused,
			onProgress(progress) {
				if (isChild) {
					tellParent({type: 'progress', ...progress});
				} else {
					bar.show(progress);
				}
			},
		});
	} finally {
		bar.clear();
		process.off('message', onMessage).off('disconnect', cancel);
		for (const signal of signals) {
			process.off(signal, cancel);
		}
	}
}

function tuneV8ForJobs(): void {
	// By default V8 would let 32 MiB of short-lived garbage pile up, and collecting it sooner costs no time.
	v8.setFlagsFromString('--semi-space-growth-factor=1');
	// Tensor data never passes through JavaScript, so optimising all warm code costs more time and memory than it
	// saves. The flags for that changed after Node 20.
	const isNode20 = process.versions.node.startsWith('20.');
	const flags = isNode20 ? '--interrupt-budget=5000000' : '--no-maglev --invocation-count-for-turbofan=200000';
	v8.setFlagsFromString(flags);
}
