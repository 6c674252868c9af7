import {execFile} from 'node:child_process';
import os from 'node:os';

/** Gives a process a lower priority than the training run, for the processor and the disk. */
export function lowerPriority(pid: number): void {
	try {
		os.setPriority(pid, os.constants.priority.PRIORITY_LOW);
	} catch {
		// It has ended already.
		return;
	}

	// The lowest best-effort level, since the idle class could wait for ever beside a data loader. Only Linux has
	// ionice, so its failure is ignored.
	execFile('ionice', ['-c', '2', '-n', '7', '-p', String(pid)], () => undefined);
}
