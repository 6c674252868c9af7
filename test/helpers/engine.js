// Runs operations in this process, where a test has no need of the command line.
import path from 'node:path';
import {writePlan} from '#source/engine/run.js';
import {writingPlan} from '#source/engine/plan.js';
import {archiveOutput} from '#source/formats/codecs/torch/write.js';
import {digestsOf, listWeights} from '#source/models/examine/inspect.js';

export const control = {jobs: 1};

export async function write({plan}, directory, options) {
	await writePlan(plan, control, {phase: 'test', directory, ...options});
	return directory;
}

/** Saves a graph of pickle values as torch.save would. */
export async function saveArchive(file, root) {
	await write({plan: writingPlan([archiveOutput(path.basename(file), root)], true)}, path.dirname(file));
	return file;
}

/** In the form of a fixture's expected weights. */
export const digested = async tensors => listWeights(tensors, await digestsOf(tensors, control));

/** A fixture's expected optimizer, by the names that slots have in a checkpoint. */
export function slotsOf(optimizer) {
	return Object.fromEntries(Object.entries(optimizer).flatMap(([name, slots]) =>
		Object.entries(slots).map(([slot, value]) => [`${name}.${slot}`, value])));
}

export const pick = (record, names) => Object.fromEntries(names.map(name => [name, record[name]]));
