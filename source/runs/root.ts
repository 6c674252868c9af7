import type {Dirent} from 'node:fs';
import fs from 'node:fs/promises';
import path from 'node:path';
import {
	FileError, UserError, codeOf, messageOf,
} from '../checkpoint/errors.js';
import {entryOf, isRepository} from './entries.js';

/** The directory whose entries are the checkpoints: `directory` itself, or a `checkpoints` or `checkpoint` inside it. */
export async function findRoot(directory: string): Promise<string> {
	const inner = await Promise.all(['checkpoints', 'checkpoint'].map(async name => {
		const candidate = path.join(directory, name);
		return {candidate, children: await childrenOf(candidate)};
	}));
	const numbered = inner.find(({candidate, children}) => holdsNumbered(candidate, children));
	if (numbered) {
		return numbered.candidate;
	}

	const waiting = inner.find(({children}) => children && !holdsData(children));
	return waiting && !holdsNumbered(directory, await childrenOf(directory)) ? waiting.candidate : directory;
}

/** As `findRoot`, for a command that has no use for a directory that is missing, or is itself one checkpoint. */
export async function requireRoot(directory: string): Promise<string> {
	const root = await findRoot(directory);
	const children = await fs.readdir(root, {withFileTypes: true}).catch((error: unknown) => {
		throw new FileError(codeOf(error) ?? 'EIO', `${root} ${whyUnreadable(error)}.`);
	});
	if (holdsData(children) && !isRepository(children) && !holdsNumbered(root, children)) {
		throw new UserError('uncoded', `${root} is one checkpoint, not a run. Give the directory that holds it.`);
	}

	return root;
}

export function whyUnreadable(error: unknown): string {
	const reasons: Record<string, string> = {ENOENT: 'does not exist', ENOTDIR: 'is not a directory', EACCES: 'cannot be read: permission denied'};
	return reasons[codeOf(error) ?? ''] ?? `cannot be read: ${messageOf(error)}`;
}

/** Beside the run and never in it, where a trainer would count or rotate them. */
export const exportsDirectory = (root: string): string => `${root}-exports`;
export const keptDirectory = (root: string): string => `${root}-kept`;

/** With the symlinks resolved in as much of the path as exists. */
export async function realPath(target: string): Promise<string> {
	try {
		return await fs.realpath(target);
	} catch {
		const parent = path.dirname(target);
		return parent === target ? target : path.join(await realPath(parent), path.basename(target));
	}
}

async function childrenOf(directory: string): Promise<Dirent[] | undefined> {
	return fs.readdir(directory, {withFileTypes: true}).catch(() => undefined);
}

function holdsNumbered(directory: string, children: Dirent[] = []): boolean {
	return children.some(child => entryOf(directory, child)?.number !== undefined);
}

function holdsData(children: Dirent[]): boolean {
	return children.some(({name}) => /^(\.metadata|manifest\.json|sharding_meta\.json|config\.json)$|\.distcp$|rank_?\d/.test(name))
		&& children.some(({name}) => /\.(distcp|safetensors|pt|bin)$|^rank_\d/.test(name));
}
