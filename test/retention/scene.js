// Runs that are built from the saves of real trainers, and retention called in this process.
import fs from 'node:fs';
import path from 'node:path';
import {backdate} from '../helpers/saves.js';
import {fixture} from '../helpers/scratch.js';
import '../helpers/state.js'; // eslint-disable-line import-x/no-unassigned-import
import {makeTree} from '../helpers/tree.js';
import {pinSave} from '#source/runs/retention/pin/pin.js';
import {unpin as unpinSave} from '#source/runs/retention/pin/unpin.js';
import {pruneSaves} from '#source/runs/retention/prune/prune.js';
import {openRun} from '#source/runs/read-run.js';

export const control = {jobs: 1};

const trainerSave = path.join(fixture('hf-trainer').root, 'run/checkpoint-3');

/** Copies a save, and dates it by its step: an hour old at step 0, and a second younger for each step. */
export function copySave(source, target, step) {
	fs.cpSync(source, target, {recursive: true});
	return backdate(target, 3600 - step);
}

/** A save of transformers' Trainer at `step`. `state` overrides keys of its trainer_state.json. */
export function addTrainerSave(root, step, {name = `checkpoint-${step}`, state = {}, without = []} = {}) {
	const save = path.join(root, name);
	fs.cpSync(trainerSave, save, {recursive: true, filter: file => !without.includes(path.basename(file))});
	const file = path.join(save, 'trainer_state.json');
	if (fs.existsSync(file)) {
		fs.writeFileSync(file, JSON.stringify({...JSON.parse(fs.readFileSync(file)), global_step: step, ...state}));
	}

	return backdate(save, 3600 - step);
}

export const trainingState = ['optimizer.pt', 'scheduler.pt', 'rng_state.pth'];

/** One file of the Trainer's save under another name, as a plain loop might write it. */
export function addFile(root, name, original, step) {
	return copySave(path.join(trainerSave, original), path.join(root, name), step);
}

/** The directory `run/checkpoints`, with a save of the Trainer for each step. */
export function trainerRun(t, ...steps) {
	const root = path.join(makeTree(t, {'run/checkpoints/': ''}), 'run/checkpoints');
	for (const step of steps) {
		addTrainerSave(root, step);
	}

	return root;
}

/** Deletes, and returns the reason for each save that was kept. */
export async function prune(root, options) {
	const settings = {stallAfter: 120, yes: true, ...options};
	const {decisions, warnings} = await pruneSaves(await openRun(root, settings), settings, control);
	const kept = decisions.filter(({keptBecause}) => keptBecause !== undefined);
	return {reasons: Object.fromEntries(kept.map(({save, keptBecause}) => [save.name, keptBecause])), warnings};
}

export const pin = async (save, options = {}) => pinSave(save, options, control);
export const unpin = async (save, options = {}) => unpinSave(save, options, control);

export const namesIn = directory => fs.readdirSync(directory).toSorted();
