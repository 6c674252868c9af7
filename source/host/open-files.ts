import fs from 'node:fs';
import path from 'node:path';
import process from 'node:process';
import {readSystemFile} from './system-file.js';

/** The files under `directory` that other processes on this host have open or mapped, as far as /proc lets us see. */
export function openFilesUnder(directory: string): Array<{file: string; pid: number}> {
	const pids = namesIn('/proc').map(Number).filter(pid => Number.isInteger(pid) && pid !== process.pid);
	return pids.flatMap(pid => {
		const open = namesIn(`/proc/${pid}/fd`).map(descriptor => linkTarget(`/proc/${pid}/fd/${descriptor}`));
		// Safetensors and torch.load(mmap=True) close the file once it is mapped.
		const mapped = readSystemFile(`/proc/${pid}/maps`).match(/(?<= )\/.*$/gm) ?? [];
		return [...new Set([...open, ...mapped])].filter(file => file.startsWith(directory + path.sep)).map(file => ({file, pid}));
	});
}

function namesIn(directory: string): string[] {
	try {
		return fs.readdirSync(directory);
	} catch {
		return [];
	}
}

function linkTarget(link: string): string {
	try {
		return fs.readlinkSync(link);
	} catch {
		return '';
	}
}
