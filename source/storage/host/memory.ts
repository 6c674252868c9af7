import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import {cgroupHeadroom} from './cgroup.js';
import {readCounter, readSystemFile} from './system-file.js';

/** In bytes. `available` and `total` are the host's or the cgroup's, whichever has less available. */
export type MemoryHeadroom = {
	hostAvailable: number;
	hostTotal: number;
	cgroupAvailable?: number;
	available: number;
	total: number;
};

/** `root` is where /proc and /sys are found. */
export function memoryHeadroom(root = '/'): MemoryHeadroom {
	const meminfo = readSystemFile(path.join(root, 'proc/meminfo'));
	const hostAvailable = (readCounter(meminfo, 'MemAvailable') ?? (os.freemem() / 1024)) * 1024;
	const hostTotal = (readCounter(meminfo, 'MemTotal') ?? (os.totalmem() / 1024)) * 1024;
	const cgroup = cgroupHeadroom(root, hostTotal);
	const lesser = cgroup && cgroup.available < hostAvailable ? cgroup : {available: hostAvailable, total: hostTotal};
	return {
		hostAvailable, hostTotal, cgroupAvailable: cgroup?.available, ...lesser,
	};
}

/** The most memory that this process has held. `maxRSS` is only a fallback, since a child inherits its parent's. */
export function peakRssKb(): number {
	return readCounter(readSystemFile('/proc/self/status'), 'VmHWM') ?? process.resourceUsage().maxRSS;
}
