import {basename, dirname} from '../storage/location.js';

const partNames = new Set([
	'actor',
	'critic',
	'ref',
	'policy',
	'weights',
	'model',
	'model_and_optim',
	'huggingface',
	'dist_ckpt',
]);

/** Whether a folder is one that trainers put between a save's directory and its data, such as verl's `actor`. */
export const isSavePart = (name: string): boolean => partNames.has(name) || /^pytorch_model_fsdp(?:_\d+)?$/.test(name);

const stepInName = /(?<![a-z])(?:step|micro|iter)[-_=]?(\d+)/i;
// Accelerate's checkpoint_7, with an underscore, counts saves and not steps.
const trainerStepInName = /(?<![a-z])checkpoint[-=]?(\d+)/i;

export function stepFromName(name: string): number | undefined {
	const step = Number((stepInName.exec(name) ?? trainerStepInName.exec(name))?.[1]);
	return Number.isSafeInteger(step) ? step : undefined;
}

/** The step in a directory's name, or in the name of the save that the directory is a part of. */
export function stepFromDirectory(directory: string): number | undefined {
	const [name, parent] = [basename(directory), dirname(directory)];
	const outer = isSavePart(name) || isSavePart(basename(parent)) ? stepFromDirectory(parent) : undefined;
	return isSavePart(name) || name === 'iter_0000000' ? outer ?? stepFromName(name) : stepFromName(name);
}

export function stepFromFile(file: string): number | undefined {
	return stepFromName(basename(file)) ?? stepFromDirectory(dirname(file));
}
