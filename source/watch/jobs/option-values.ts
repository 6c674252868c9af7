import os from 'node:os';
import * as path from '../../storage/location.js';

/** Reads `5GB`, `500 MiB`, `1.5g` or a number of bytes. Only the `i` makes a unit binary. */
export function parseSize(text: string): number | undefined {
	const match = /^(\d+(?:\.\d*)?|\.\d+)\s*(?:([kmgtp])(i)?)?b?$/i.exec(text.trim());
	if (!match) {
		return undefined;
	}

	const power = match[2] === undefined ? 0 : 'kmgtp'.indexOf(match[2].toLowerCase()) + 1;
	return Math.round(Number(match[1]) * ((match[3] === undefined ? 1000 : 1024) ** power));
}

/** An absolute path. A `~` that no shell has expanded (quoted, after `=`, or typed in a form) is the home directory. */
export function resolvePath(text: string): string {
	return path.resolve(text.replace(/^~(?=$|\/)/, () => os.homedir()));
}

/** A few workers saturate a disk, and the other cores of a training host belong to the run. */
export function defaultJobs(): number {
	return Math.min(4, os.availableParallelism());
}

export const defaultMemoryFloor = 2 ** 30;
