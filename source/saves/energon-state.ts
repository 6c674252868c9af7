// Finds the Energon dataloader state that belongs to a save: in it, or in a directory for such state beside it.
import {groupBy} from '../core/collections.js';
import {UserError} from '../core/errors.js';
import {stateFilesIn, stateFolderIn, withoutDigits} from '../formats/energon/files.js';
import type {OpenCheckpoint, ReshardedFiles} from '../formats/format.js';
import {isDirectory, namesIn, realPath} from '../storage/files.js';
import {basename, dirname, isAbsolute, join, relative} from '../storage/location.js';

/** The files of one dataloader, such as that for training. */
export type EnergonState = {
	/** The save, or the directory of the same name beside it. */
	home: string;
	/** The folder that holds the files, relative to `home`. */
	folder: string;
	files: string[];
};

export function groupEnergonFiles<File extends {path: string}>(files: File[]): File[][] {
	const groups = groupBy(files, ({path}) => join(dirname(path), withoutDigits(basename(path))));
	return [...groups.values()].filter(group =>
		stateFilesIn(group.map(({path}) => basename(path)), dirname(group[0]!.path)).length > 0);
}

const asStates = (home: string, files: Array<{path: string}>): EnergonState[] => groupEnergonFiles(files).map(group =>
	({home, folder: relative(home, dirname(group[0]!.path)), files: group.map(({path}) => path)}));

/** `recorded` is where the trainer's settings say that it keeps such state. The run may have moved since. */
export function findEnergonStates(
	{path, files}: {path: string; files: Array<{path: string; role: string}>},
	recorded?: unknown,
): EnergonState[] {
	const inside = asStates(path, files.filter(({role}) => role === 'dataloader'));
	if (inside.length > 0) {
		return inside;
	}

	const run = dirname(path);
	const recordedPath = typeof recorded === 'string' && recorded !== '' ? recorded : undefined;
	const within = (directory: string, pattern: RegExp): string[] => namesIn(directory)
		.filter(name => name === basename(recordedPath ?? '') || pattern.test(name)).map(name => join(directory, name));
	const roots = [
		...within(run, /data[-_]?loader|energon/i),
		// Beside a run lie other runs, so only a name that is no more than these words counts there.
		...within(dirname(run), /^(?:data[-_]?loader|energon)s?(?:[-_](?:states?|saves?))?$/i),
		...recordedPath !== undefined && isAbsolute(recordedPath) ? [recordedPath] : [],
	];
	const homes = roots.map(root => join(root, basename(path)))
		.filter(home => isDirectory(home) && realPath(home) !== realPath(path));
	return homes.map(home => statesIn(home)).find(states => states.length > 0) ?? [];
}

function statesIn(home: string): EnergonState[] {
	const directory = join(home, stateFolderIn(namesIn(home), home) ?? '');
	return asStates(home, stateFilesIn(namesIn(directory), directory).map(path => ({path})));
}

/** Under model parallelism only some of the ranks have a dataloader, and that fraction stays the same. */
export function dataloaderRanks(savedRanks: number, oldSize: number | undefined, newSize: number): number {
	const scaled = newSize * savedRanks / (oldSize ?? savedRanks);
	return Number.isInteger(scaled) ? scaled : newSize;
}

/** The sizes are those of the whole job, and so are the ones that a refusal offers. */
export function redistribute(state: OpenCheckpoint, oldSize: number | undefined, newSize: number): ReshardedFiles {
	const savedRanks = state.worldSize!;
	const ranks = dataloaderRanks(savedRanks, oldSize, newSize);
	const modelRanks = (oldSize ?? savedRanks) / savedRanks;
	const validRanks = state.details.valid_world_sizes ?? [];
	if (Number.isInteger(modelRanks) && modelRanks > 1 && validRanks.length > 0 && !validRanks.includes(ranks)) {
		const validSizes = validRanks.map(count => count * modelRanks);
		const message = `One rank in ${modelRanks} has a dataloader, and in a job of ${newSize} those cannot share `
			+ `the ${validRanks.at(-1)} workers equally. The world size may be ${validSizes.join(', ')}.`;
		throw new UserError('invalid-world-size', message, {world_size: newSize, valid_world_sizes: validSizes});
	}

	return state.reshard!({worldSize: ranks, dropOptimizer: false});
}
