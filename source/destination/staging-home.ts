// Where output is built. Trainers rotate by name and mtime, and some crash on a hidden directory, so it is never among their checkpoints.
import fs from 'node:fs';
import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {compareNaturally} from '../text/format.js';
import {readText} from '../codecs/json.js';
import {
	exists, isDirectory, listDirectory, statOf,
} from '../storage/files.js';
import {trackers} from '../trainers/locate.js';
import {locateCheckpoint} from '../trainers/open.js';
import {innerName, stepFromName} from '../formats/step.js';
import {nearestExisting} from '../storage/paths.js';

export type StagingHome = {home: string; isAmongCheckpoints: boolean};

/** `destination` is a real path. `addsFiles` if it is a directory that stays, and only gets files. */
export function findStagingHome(destination: string, addsFiles: boolean): StagingHome {
	const parent = nearestExisting(path.dirname(destination));
	const device = statOf(parent)!.disk?.device;
	if ((statOf(destination)?.disk?.device ?? device) !== device) {
		if (addsFiles) {
			return {home: destination, isAmongCheckpoints: false};
		}

		throw new UserError('uncoded', `${destination} is a mount point, which cannot be replaced in one step. Name a directory inside it.`);
	}

	const run = runAround(parent);
	if (run === undefined) {
		return {home: parent, isAmongCheckpoints: false};
	}

	const home = path.dirname(run);
	if (statOf(home)!.disk?.device === device && isWritable(home) && home !== run) {
		return {home, isAmongCheckpoints: true};
	}

	// One checkpoint in a home directory, say, is no run. Accelerate's is the trainer that a hidden directory crashes.
	const names = listDirectory(run);
	if (run === parent && names.filter(name => isStepName(name)).length < 2 && !names.some(name => /^checkpoint_\d+$/.test(name))) {
		return {home: parent, isAmongCheckpoints: true};
	}

	throw new UserError('uncoded', `${destination} lies among a trainer's checkpoints, where unfinished output could harm the run, and ${home} cannot take it instead. Choose a destination elsewhere.`);
}

const isStepName = (name: string): boolean => stepFromName(name) !== undefined || /^checkpoint_\d+$/.test(name);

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

function isWritable(directory: string): boolean {
	try {
		fs.accessSync(directory, fs.constants.W_OK);
		return true;
	} catch {
		return false;
	}
}
