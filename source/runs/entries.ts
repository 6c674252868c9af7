import type {Dirent} from 'node:fs';
import fs from 'node:fs/promises';
import path from 'node:path';
import {stepFromName} from '../formats/step.js';

/** Something in a run directory that is, or may be, a checkpoint. It is known from its name alone. */
export type Entry = {
	name: string;
	path: string;
	/**
	`step`: named for its step. `counter`: accelerate's, which count saves. `staging`: a trainer will rename it when done.
	`manifest`: a version in a forge repository. `other`: a checkpoint only if its contents say so.
	*/
	kind: 'step' | 'counter' | 'staging' | 'manifest' | 'other';
	number: number | undefined;
	isLink: boolean;
};

/** The entries of a run directory. Those in `known` are not worked out again, which keeps a rescan cheap. */
export async function listEntries(root: string, known?: (name: string) => Entry | undefined): Promise<Entry[]> {
	const children = await fs.readdir(root, {withFileTypes: true});
	if (isRepository(children)) {
		return listVersions(root);
	}

	return children.flatMap(child => {
		const entry = known?.(child.name);
		return (entry?.isLink === child.isSymbolicLink() ? entry : entryOf(root, child)) ?? [];
	});
}

export function isRepository(children: Dirent[]): boolean {
	return children.some(({name}) => name === 'manifest-latest.json');
}

export function entryOf(root: string, child: Pick<Dirent, 'name' | 'isFile' | 'isSymbolicLink'>): Entry | undefined {
	const {name} = child;
	if (name.startsWith('.') || (child.isFile() && !mayHoldWeights(name))) {
		return undefined;
	}

	return {
		name, path: path.join(root, name), isLink: child.isSymbolicLink(), ...parseName(name),
	};
}

export function parseName(name: string): Pick<Entry, 'kind' | 'number'> {
	const counter = /^checkpoint_(\d+)$/.exec(name);
	if (counter) {
		return {kind: 'counter', number: Number(counter[1])};
	}

	const finalName = name.replace(/^te?mp[-_]|[-_.]te?mp$/, '');
	const number = stepFromName(finalName);
	if (number === undefined) {
		return {kind: 'other', number};
	}

	return {kind: finalName === name ? 'step' : 'staging', number};
}

// A trainer's output directory may also hold the parts of one final model, and none of those is a checkpoint by itself.
function mayHoldWeights(name: string): boolean {
	const isPart = /^(optim|scheduler|scaler|rng_state|training_args)|-\d+-of-\d+\.|rank_?\d/.test(name);
	return /\.(pt|pth|ckpt|bin|safetensors|pt\.tar|pth\.tar)(\.te?mp)?$/.test(name) && !isPart;
}

async function listVersions(repository: string): Promise<Entry[]> {
	const {listManifests} = await import('../formats/forge/repository.js');
	return listManifests(repository).map(file => ({
		name: path.basename(file), path: file, kind: 'manifest', number: undefined, isLink: false,
	}));
}
