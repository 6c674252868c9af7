import fs from 'node:fs';
import {tolerate} from '../../core/tolerate.js';

/** A file of /proc or /sys; empty on a system that lacks it. */
export const readSystemFile = (file: string): string => tolerate(() => fs.readFileSync(file, 'utf8')) ?? '';

/** The target of a link in /proc; empty on a system that lacks it. */
export const readSystemLink = (link: string): string => tolerate(() => fs.readlinkSync(link)) ?? '';

/** The number on a line such as `MemTotal: 123 kB` or `active_file 123`. */
export function readCounter(text: string, name: string): number | undefined {
	const match = new RegExp(String.raw`^${name}:?\s+(\d+)`, 'm').exec(text);
	return match ? Number(match[1]) : undefined;
}
