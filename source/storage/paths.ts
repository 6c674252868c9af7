import fs from 'node:fs';
import path from 'node:path';
import {attempt, exists} from './files.js';

/** Whether `inner` is `outer` or lies below it. */
export const isWithin = (inner: string, outer: string): boolean => inner === outer || inner.startsWith(outer.endsWith(path.sep) ? outer : outer + path.sep);

export const nearestExisting = (target: string): string => exists(target) || target === path.dirname(target) ? target : nearestExisting(path.dirname(target));

/** A path without symbolic links, even if its last parts do not exist yet. */
export function realPathOf(target: string): string {
	const existing = nearestExisting(target);
	return path.join(attempt('read', existing, () => fs.realpathSync.native(existing)), path.relative(existing, target));
}
