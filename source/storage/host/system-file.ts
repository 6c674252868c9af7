import fs from 'node:fs';

/** A file of /proc or /sys; empty on a system that lacks it. */
export function readSystemFile(file: string): string {
	try {
		return fs.readFileSync(file, 'utf8');
	} catch {
		return '';
	}
}

/** The number on a line such as `MemTotal: 123 kB` or `active_file 123`. */
export function readCounter(text: string, name: string): number | undefined {
	const match = new RegExp(String.raw`^${name}:?\s+(\d+)`, 'm').exec(text);
	return match ? Number(match[1]) : undefined;
}
