// Where output is staged. Trainers rotate their saves by name and mtime, and some crash on a hidden directory, so the
// staging directory is never put among their checkpoints.
import process from 'node:process';
import {UserError} from '../core/errors.js';
import {compareNaturally} from '../core/text.js';
import {unlessRefused} from '../core/tolerate.js';
import {readText} from '../formats/codecs/json.js';
import {isSavePart, isTrackerName, parseSaveName, stepFromName} from '../saves/names.js';
import {locateCheckpoint} from '../saves/open.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {exists, isDirectory, isFile, listDirectory, nearestExisting, statOf} from '../storage/files.js';
import {mountPoints} from '../storage/host/mounts.js';
import {canAccess} from '../storage/local/disk.js';
import {basename, dirname, isWithin, join} from '../storage/location.js';

export type StagingHome = {home: string; isAmongCheckpoints: boolean};

const trainingStateName = /^(?:optimizer|scheduler|training_args|rng_state|random_states)/;
const savesLookedAt = 8;

/** `destination` is a real path. `addsFiles` if it is a directory that stays, and only gets files. */
export function findStagingHome(destination: string, addsFiles: boolean): StagingHome {
	if (!capabilitiesOf(destination).hasAtomicRename) {
		return {home: destination, isAmongCheckpoints: runAround(dirname(destination)) !== undefined};
	}

	const parent = nearestExisting(dirname(destination));
	const mounts = mountPoints();
	if (exists(destination) && !canRenameBetween(parent, destination, mounts)) {
		if (addsFiles) {
			return {home: destination, isAmongCheckpoints: false};
		}

		throw unreplaceable(destination, 'is a mount point, which cannot be replaced in one step');
	}

	if (!addsFiles && isDirectory(destination)) {
		requireUnused(destination, mounts);
	}

	const run = runAround(parent);
	if (run === undefined) {
		return {home: parent, isAmongCheckpoints: false};
	}

	const home = dirname(run);
	if (home !== run && canRenameBetween(home, parent, mounts) && canAccess(home, 'write')) {
		return {home, isAmongCheckpoints: true};
	}

	// A directory with one checkpoint, such as a home directory, is no run, unless the checkpoint is Accelerate's:
	// that is the trainer which crashes on a hidden directory.
	const names = listDirectory(run);
	const isLoneCheckpoint = names.filter(name => isStepName(name)).length < 2;
	if (run === parent && isLoneCheckpoint && !names.some(name => isCounterName(name))) {
		return {home: parent, isAmongCheckpoints: true};
	}

	const message = `${destination} lies among a trainer's checkpoints, where unfinished output could harm the run, `
		+ `and ${home} cannot take it instead. Choose a destination elsewhere.`;
	throw new UserError('destination-in-run', message, {path: destination, run});
}

/** A rename cannot leave its mount, even for a bind mount of the same device. */
function canRenameBetween(outer: string, inner: string, mounts: string[]): boolean {
	const isMountedBetween = mounts.some(mount => isWithin(inner, mount) && !isWithin(outer, mount));
	return !isMountedBetween && statOf(outer)?.disk?.device === statOf(inner)?.disk?.device;
}

/** The directory is swapped for a new one, and the old one deleted with all that is in it. */
function requireUnused(destination: string, mounts: string[]): void {
	if (statOf(destination)?.identity === statOf('.')?.identity || isWithin(workingDirectory(), destination)) {
		const problem = 'is or holds the working directory, and replacing it would leave your shell in a deleted one';
		throw unreplaceable(destination, problem);
	}

	const mount = mounts.find(mount => isWithin(mount, destination));
	if (mount !== undefined) {
		throw unreplaceable(destination, `holds the mount point ${mount}`);
	}
}

/** `process.cwd` throws if the directory has been deleted. */
function workingDirectory(): string {
	return statOf('.')?.disk?.hardLinks === 0 ? '/' : process.cwd();
}

function unreplaceable(destination: string, problem: string): UserError {
	const advice = isDirectory(destination) ? 'Name a new directory inside it.' : 'Choose another destination.';
	return new UserError('not-replaceable', `${destination} ${problem}. ${advice}`, {path: destination});
}

const isCounterName = (name: string): boolean => parseSaveName(name).kind === 'counter';
const isStepName = (name: string): boolean => stepFromName(name) !== undefined || isCounterName(name);

/** The run directory that `directory` is, or of whose saves it is part. */
function runAround(directory: string): string | undefined {
	const name = basename(directory);
	const isInSave = (isStepName(name) || isSavePart(name)) && directory !== dirname(directory);
	return (isInSave ? runAround(dirname(directory)) : undefined) ?? (isRun(directory) ? directory : undefined);
}

function isRun(directory: string): boolean {
	// A directory that we cannot list is not taken for a run.
	return unlessRefused(() => {
		const names = listDirectory(directory);
		const newest = names.filter(name => isStepName(name)).toSorted(compareNaturally).slice(-savesLookedAt);
		const hasTracker = names.some(name => isTrackerName(name));
		return newest.length > 0 && (hasTracker || newest.some(name => isTrainersSave(join(directory, name))));
	}) ?? false;
}

/** Earlier exports and reshards are often named by their step too, but no trainer rotates them. */
function isTrainersSave(entry: string): boolean {
	const format = locateCheckpoint(entry)?.format;
	if (format === 'hf') {
		return isDirectory(entry) && listDirectory(entry).some(name => trainingStateName.test(name));
	}

	return format !== undefined && !(format === 'sharded' && isReshard(entry));
}

export function isReshard(save: string): boolean {
	const manifest = join(save, 'manifest.json');
	return isFile(manifest) && /"resharded_from"\s*:\s*{/.test(readText(manifest));
}
