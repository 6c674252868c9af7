// Where each output goes, and whether what is there may be replaced.
import {UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import {stateFilesIn} from '../formats/energon/files.js';
import {staysInside} from '../formats/reading/names.js';
import type {DestinationShape} from '../models/conversions/conversion.js';
import {exists, isDirectory, isFile, listDirectory, namesIn, nearestExisting, statOf} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import {type Placement, outputDirectory} from '../storage/transaction.js';
import {assertNotProtected} from './protected.js';
import {whyFileNotReplaceable, whyNotReplaceable} from './replaceable.js';

/** The outputs of a job, by their names, and the form that they take at the destination. */
export type Outputs = {shape: DestinationShape; names: string[]};

/** `inputs` are the files that the job reads. */
export type PlacementRequest = Outputs & {overwrite: boolean; inputs?: string[]};

/** The renames that would put the outputs in place on a disk. Refuses a target that must not be replaced. */
export function placementsOf(destination: string, request: PlacementRequest): Placement[] {
	const {shape, names, overwrite} = request;
	requireWritableNames(names);
	assertNotProtected(destination, request);
	const blocker = nearestExisting(shape === 'file' ? dirname(destination) : destination);
	if (!isDirectory(blocker)) {
		throw notReplaceable(blocker, `${blocker} is a file, but the destination needs a directory there.`);
	}

	if (shape === 'directory' || (shape === 'files' && !exists(destination))) {
		requireFreeDirectory(destination, request);
		return [{staged: outputDirectory, target: destination}];
	}

	const placements = filePlacements(destination, {shape, names});
	const taken = placements.map(({target}) => target).filter(target => exists(target));
	const special = taken.find(target => !isFile(target));
	if (special !== undefined) {
		throw notReplaceable(special, `${special} is not a regular file, so it is not replaced.`);
	}

	const isOccupied = shape === 'file' && taken.length > 0 && statOf(destination)!.size > 0;
	const reason = isOccupied && overwrite ? whyFileNotReplaceable(destination) : undefined;
	if (reason !== undefined) {
		throw notOneCheckpoint(destination, reason);
	}

	if (!overwrite && taken.some(target => statOf(target)!.size > 0)) {
		const [verb, pronoun] = taken.length === 1 ? ['exists', 'it'] : ['exist', 'them'];
		const message = `${listSome(taken, 1)} already ${verb}. Add ${mention('overwrite')} to replace ${pronoun}.`;
		throw new UserError('destination-exists', message, {path: taken[0]});
	}

	return placements;
}

/** One placement for each output. */
export function filePlacements(destination: string, {shape, names}: Outputs): Placement[] {
	return names.map(name => ({
		staged: join(outputDirectory, name),
		target: shape === 'file' ? destination : join(destination, name),
	}));
}

/** Some formats name their files after parameters, so a checkpoint could ask for any path. */
export function requireWritableNames(names: string[]): void {
	const seen = new Set<string>();
	for (const name of names) {
		if (!staysInside(name) || seen.has(name)) {
			const message = `The checkpoint calls for a file named ${JSON.stringify(name)}, which cannot be written: `
				+ 'that name is taken, or outside the destination.';
			throw new UserError('invalid-file-name', message, {name});
		}

		seen.add(name);
	}
}

function requireFreeDirectory(destination: string, {overwrite, inputs = []}: PlacementRequest): void {
	if (!exists(destination) || listDirectory(destination).length === 0) {
		return;
	}

	const reason = whyNotReplaceable(destination, inputs);
	if (reason !== undefined) {
		throw notOneCheckpoint(destination, reason);
	}

	if (!overwrite) {
		const message = `${destination} already exists. Add ${mention('overwrite')} to replace it.`;
		throw new UserError('destination-exists', message, {path: destination});
	}
}

function notOneCheckpoint(destination: string, reason: string): UserError {
	const message = `${destination} is not one checkpoint or export (${reason}), so not even ${mention('overwrite')} `
		+ 'replaces it. Choose another destination.';
	return notReplaceable(destination, message);
}

const notReplaceable = (path: string, message: string): UserError => new UserError('not-replaceable', message, {path});

/** Dataloader state of ranks that no longer exist would be taken for part of the new set. */
export function leftoverWarnings(destination: string, names: string[]): string[] {
	const present = stateFilesIn(namesIn(destination), destination).map(file => basename(file));
	const left = present.filter(name => !names.includes(name));
	return left.length > 0
		? [`${destination} also holds other dataloader state, which is left as it is: ${listSome(left)}.`]
		: [];
}
