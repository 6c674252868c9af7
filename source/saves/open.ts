// Opens a checkpoint of any format.
import {DamageError, UserError, incomplete, worstFirst} from '../core/errors.js';
import type {FormatName} from '../core/checkpoint.js';
import {isDirectory, listDirectory, linkStatOf, realPath} from '../storage/files.js';
import {basename, dirname, join, relative} from '../storage/location.js';
import type {OpenCheckpoint, OpenOptions} from '../formats/format.js';
import {loneEntry} from '../formats/hf/files.js';
import {hf, torch} from '../formats/hf/read.js';
import {mention} from '../core/mentions.js';
import {CheckpointBuilder} from '../formats/reading/builder.js';
import {foreignFormat, notACheckpoint, refuseUnfinishedOutput} from './foreign.js';
import {type CheckpointPlace, locate} from './locate.js';
import {enclosingSave, stepFromDirectory, stepFromName, parseSaveName} from './names.js';
import {takeSideFiles} from './side-files.js';
import {trainersAt} from './table.js';

export type Located = {
	format: FormatName;
	/** The directory or file that holds the data. */
	path: string;
	/** The save's other models, such as verl's critic. `key` picks one. */
	otherRoles?: string[];
	/** Set if the save has lost its main model, so that `path` is that of another. */
	lacksMainModel?: boolean;
};

/** It is cheap, and accepts a half-written checkpoint. */
export function locateCheckpoint(source: string, key?: string): Located | undefined {
	const place = locate(source, key);
	const lacksMainModel = place?.role?.missingMain !== undefined;
	return place && {format: place.format.name, path: place.path, otherRoles: place.otherRoles, lacksMainModel};
}

/** Reads a checkpoint's metadata. Damage is thrown, unless it leaves enough to describe: see `problems`. */
export function openCheckpoint(source: string, options: OpenOptions = {}): OpenCheckpoint {
	refuseUnfinishedOutput(source);
	const place = locate(source, options.key) ?? locateLoneFile(source);
	if (!place || (place.format === torch && foreignFormat(place.path, []) !== undefined)) {
		throw notACheckpoint(source);
	}

	const {format, otherRoles = []} = place;
	if (options.manifest !== undefined && !format.hasVersions) {
		const message = `${mention('manifest')} picks a version of a forge repository, `
			+ `but ${source} is ${format.name}.`;
		throw new UserError('not-a-repository', message, {path: source, format: format.name});
	}

	const key = keyWithinFormat(place, source, options.key);
	const part = dirname(source) === place.path && !isDirectory(source) ? basename(source) : undefined;
	const checkpoint = openPlace(place, {...options, key, part});
	if (options.key === undefined && otherRoles.length > 0) {
		const [taken, others] = [relative(source, place.path), otherRoles.join(' and ')];
		checkpoint.warnings.unshift(`Took ${taken}. There is also ${others}, which ${mention('key')} picks.`);
	}

	return checkpoint;
}

/** The format reads the tensors. What the names and the files beside them mean, only the trainers know. */
function openPlace({format, path, entry}: CheckpointPlace, options: OpenOptions): OpenCheckpoint {
	const isFolder = isDirectory(path);
	const trainers = trainersAt(enclosingSave(path));
	const unpacksModules = trainers.some(({savesModules}) => savesModules);
	const checkpoint = format.open(path, {...options, ...numbersInName(path, isFolder), entry, unpacksModules});

	const builder = new CheckpointBuilder(checkpoint);
	const {readProgress} = trainers.find(trainer => trainer.readProgress) ?? {};
	const progress = isFolder ? readProgress?.(builder, checkpoint, listDirectory(path)) : undefined;
	return Object.assign(checkpoint, {
		step: progress?.step ?? checkpoint.step,
		loss: progress?.loss ?? checkpoint.loss,
		ownNamesOf: trainers.find(({hasOwnNames}) => hasOwnNames?.(checkpoint))?.label ?? checkpoint.ownNamesOf,
		sideFiles: takeSideFiles(builder, checkpoint, {...format, trainers}),
		problems: worstFirst(builder.problems),
	});
}

/** A link such as `latest-rank0.pt` has the step of the save that it leads to. */
function numbersInName(path: string, isFolder: boolean): Pick<OpenOptions, 'stepByName' | 'numberInName'> {
	const stepOf = (each: string): number | undefined =>
		isFolder ? stepFromDirectory(each) : stepFromName(basename(each)) ?? stepFromDirectory(dirname(each));
	const isLink = stepOf(path) === undefined && linkStatOf(path)?.kind === 'link';
	const target = isLink ? realPath(path) : path;
	const {kind, number} = parseSaveName(basename(target));
	const mayBeStep = kind === 'numbered' && !/(?<![a-z])ep(?:och)?(?![a-z])/i.test(basename(target));
	return {stepByName: stepOf(target), numberInName: mayBeStep ? number : undefined};
}

/** What is left of `key` for the format's reader, which is nothing if the key has picked a role. */
function keyWithinFormat(place: CheckpointPlace, source: string, key?: string): string | undefined {
	const {format, role, otherRoles = []} = place;
	if (key === role?.name) {
		return undefined;
	}

	if (key !== undefined && !format.hasKeys) {
		const roles = role ? [role.name, ...otherRoles] : [];
		const reason = role ? `the roles are ${roles.join(' and ')}` : `${source} holds only one model`;
		throw new UserError('unknown-key', `There are no weights under ${key}: ${reason}.`, {key, keys: roles});
	}

	if (role?.missingMain !== undefined) {
		const statement = `is missing or empty, so only the ${role.name} is there. `
			+ `${mention('key', role.name)} reads that.`;
		throw incomplete(join(dirname(role.path), role.missingMain), statement);
	}

	return key;
}

/** For every writer: a checkpoint that has weights, and whose structure is sound. */
export function requireConvertible(checkpoint: OpenCheckpoint): OpenCheckpoint {
	const {path, format, unconvertible, weights, suspicions} = checkpoint;
	requireSound(checkpoint);
	// The files of two saves would make a model that was never trained.
	requireSound({...checkpoint, problems: suspicions.filter(({status}) => status === 'incomplete')});
	if (format === 'gguf') {
		const message = `${path} is GGUF, which ckptop can inspect and verify, but not convert or compare. `
			+ 'Use the checkpoint that it was made from.';
		throw new UserError('unsupported-format', message, {path, format});
	}

	if (unconvertible !== undefined) {
		const message = `${path} can be verified but not converted: ${unconvertible}.`;
		throw new UserError('unsupported-layout', message, {path});
	}

	if (weights.length === 0) {
		const contents = format === 'energon' ? 'dataloader state, and no weights' : 'no weights';
		throw new UserError('no-weights', `${path} holds ${contents}.`, {path});
	}

	return checkpoint;
}

export function requireSound({path, problems}: OpenCheckpoint): void {
	const [first] = problems;
	if (first) {
		const more = problems.length > 1 ? '\n`ckptop verify` lists every problem.' : '';
		throw new DamageError({...first, message: `${path} is ${first.status}: ${first.message}${more}`});
	}
}

// `locate` leaves this out, since in a listing any directory with one .pt file would pass for a checkpoint.
function locateLoneFile(source: string): CheckpointPlace | undefined {
	const entry = isDirectory(source) ? loneEntry(listDirectory(source)) : undefined;
	if (entry === undefined || foreignFormat(source, []) !== undefined) {
		return undefined;
	}

	return {format: entry.endsWith('.safetensors') ? hf : torch, path: source};
}
