import fs from 'node:fs';
import process from 'node:process';
import {tolerate} from '../../core/tolerate.js';
import {readSystemFile, readSystemLink} from './system-file.js';

export type FileInUse = {file: string; pid: number};

/** The files that other processes on this host have open or mapped, as far as /proc lets us see. */
export function listOpenFiles(): FileInUse[] {
	const pids = visibleIn('/proc').map(Number).filter(pid => Number.isInteger(pid) && pid !== process.pid);
	return pids.flatMap(pid => {
		const open = visibleIn(`/proc/${pid}/fd`).map(descriptor => readSystemLink(`/proc/${pid}/fd/${descriptor}`));
		// Safetensors and torch.load(mmap=True) close the file once it is mapped.
		const mapped = readSystemFile(`/proc/${pid}/maps`).match(/(?<= )\/.*$/gm) ?? [];
		return [...new Set([...open, ...mapped])].filter(file => file.startsWith('/')).map(file => ({file, pid}));
	});
}

/** Empty if the process has ended, or is another user's. */
const visibleIn = (directory: string): string[] => tolerate(() => fs.readdirSync(directory)) ?? [];
