import process from 'node:process';
import {isSea} from 'node:sea';
import {fileURLToPath} from 'node:url';

/**
The app sets this variable to `1` for the commands that it forks, which then report over IPC.
An IPC channel alone would not tell, since it may belong to some other program.
*/
export const childVariable = 'CKPTOP_CHILD';

/** Holds the `Ticket` of a job that may outlive its pane, as JSON. */
export const ticketVariable = 'CKPTOP_JOB';

/** Set to `1` for the process that runs the jobs which a pane has handed over. */
export const runnerVariable = 'CKPTOP_RUNNER';

/** The program and arguments that start this very ckptop, by absolute paths, so that PATH does not matter. */
export function ownCommandLine(): [string, ...string[]] {
	// The single executable is Node and the program in one file.
	return isSea() ? [process.execPath] : [process.execPath, fileURLToPath(import.meta.resolve('#cli'))];
}
