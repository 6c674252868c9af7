// Where output is staged. Trainers rotate their saves by name and mtime, and some crash on a hidden directory, so the
// staging directory is never put among their checkpoints.
import path from 'node:path';
import process from 'node:process';
import {UserError} from '../checkpoint/errors.js';
import {readText} from '../codecs/json.js';
import {innerName, stepFromName} from '../formats/step.js';
import {mountPoints} from '../host/mounts.js';
import {exists, isDirectory, listDirectory, nearestExisting, statOf} from '../storage/files.js';
import {canAccess} from '../storage/local/disk.js';
import {isWithin} from '../storage/location.js';
import {compareNaturally} from '../text/format.js';
import {trackers} from '../trainers/locate.js';
import {locateCheckpoint} from '../trainers/open.js';

export type StagingHome = {home: string; isAmongCheckpoints: boolean};

/** `destination` is a real path. `addsFiles` if it is a directory that stays, and only gets files. */
export function findStagingHome(destination: string, addsFiles: boolean): StagingHome {
	const parent = nearestExisting(path.dirname(destination));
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

	const home = path.dirname(run);
	if (home !== run && canRenameBetween(home, parent, mounts) && canAccess(home, 'write')) {
		return {home, isAmongCheckpoints: true};
	}

	// A directory with one checkpoint, such as a home directory, is no run, unless the checkpoint is Accelerate's:
	// that is the trainer which crashes on a hidden directory.
	const names = listDirectory(run);
	const isLoneCheckpoint = names.filter(name => isStepName(name)).length < 2;
	if (run === parent && isLoneCheckpoint && !names.some(name => accelerateName.test(name))) {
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

const accelerateName = /^checkpoint_\d+$/;

const isStepName = (name: string): boolean => stepFromName(name) !== undefined || accelerateName.test(name);

function runAround(directory: string): string | undefined {
	const name = path.basename(directory);
	return (isStepName(name) || innerName.test(name) ? runAround(path.dirname(directory)) : undefined) ?? (holdsTrainersCheckpoints(directory) ? directory : undefined);
}

function holdsTrainersCheckpoints(directory: string): boolean {
	try {
		const names = listDirectory(directory);
		const newest = names.filter(name => isStepName(name)).toSorted(compareNaturally).slice(-8);
		return newest.length > 0 && (names.some(name => trackers.has(name)) || newest.some(name => isTrainers(path.join(directory, name))));
	} catch (error) {
		// What cannot be listed cannot be a run that we were shown.
		if (error instanceof UserError) {
			return false;
		}

		throw error;
	}
}

// Earlier exports and reshards are often named by their step too.
function isTrainers(entry: string): boolean {
	const format = locateCheckpoint(entry)?.format;
	if (format === 'hf') {
		return isDirectory(entry) && listDirectory(entry).some(name => /^(?:optimizer|scheduler|training_args|rng_state|random_states)/.test(name));
	}

	const manifest = path.join(entry, 'manifest.json');
	return format === 'sharded' && exists(manifest) ? !/"resharded_from"\s*:\s*{/.test(readText(manifest)) : format !== undefined;
}
