import {execFile} from 'node:child_process';
import os from 'node:os';

/** Puts a process behind the training run, for the processor and the disk. Threads that it starts later inherit both. */
export function lowerPriority(pid: number): void {
	try {
		os.setPriority(pid, os.constants.priority.PRIORITY_LOW);
	} catch {
		// It has ended already.
		return;
	}

	// The lowest best-effort level, since the idle class could starve for ever beside a data loader. Only Linux has ionice.
	execFile('ionice', ['-c', '2', '-n', '7', '-p', String(pid)], () => undefined);
}
