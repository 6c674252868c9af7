import fs from 'node:fs';
import process from 'node:process';

/**
Signals a process that a test started through another program, such as tmux, and so knows only by its id.

To `kill`, 0 means the whole process group and -1 every process, and an empty pid file reads as 0. An id can also be
used again. So the id must be a plain one, and on Linux the process's command line must contain `commandPart`.

@returns False if that process has ended already.
*/
export function signalProcess(pid, signal, commandPart) {
	if (!Number.isInteger(pid) || pid <= 1 || pid === process.pid || !commandPart) {
		throw new Error(`Refusing to signal ${pid}: it is not the id of a known process that this test started.`);
	}

	try {
		const isOurs = process.platform !== 'linux' || commandLineOf(pid).includes(commandPart);
		return isOurs && process.kill(pid, signal);
	} catch (error) {
		if (error.code === 'ENOENT' || error.code === 'ESRCH') {
			return false;
		}

		throw error;
	}
}

const commandLineOf = pid => fs.readFileSync(`/proc/${pid}/cmdline`, 'utf8');
