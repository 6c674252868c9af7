import fs from 'node:fs';
import path from 'node:path';
import {
	DamageError, FileError, UserError, messageOf, worstFirst,
} from '../checkpoint/errors.js';
import {isDirectory, listDirectory} from '../storage/files.js';
import {foreignFormat} from '../trainers/foreign.js';
import {locateCheckpoint, openCheckpoint} from '../trainers/open.js';
import {isWithin} from '../storage/paths.js';
import {type SaveMetadata, versionDetails} from './save.js';

/** The format and where the data lies, from listings alone. */
export function locateSave(target: string): SaveMetadata {
	try {
		const found = locateCheckpoint(target);
		// A part of a model leads to the directory around it, and a tracker file or a repository to something else again.
		if (!found || ![target, fs.realpathSync(target)].some(outer => isWithin(found.path, outer))) {
			const foreign = found ? undefined : foreignFormat(target, isDirectory(target) ? listDirectory(target) : []);
			return {sources: [], error: foreign && `It is ${foreign}, which ckptop does not read.`};
		}

		const critic = path.basename(found.path) === 'actor' ? locateCritic(path.dirname(found.path)) : [];
		return {format: found.format, sources: [found.path, ...critic]};
	} catch (error) {
		return withFailure({sources: []}, error);
	}
}

/** Reads the metadata, which for a wide checkpoint takes seconds and hundreds of megabytes: the app asks a child to. */
export function readSaveMetadata(target: string): SaveMetadata {
	const located = locateSave(target);
	if (located.format === undefined) {
		return located;
	}

	try {
		const parts = located.sources.map(source => openCheckpoint(source, {optimizer: true}));
		const {format, step, worldSize, loss, details} = parts[0]!;
		const [problem] = worstFirst(parts.flatMap(part => part.problems));
		return {
			...located, format, step, worldSize, loss, problem: problem && {status: problem.status, message: problem.message}, details: format === 'forge' ? versionDetails(details) : undefined,
		};
	} catch (error) {
		return withFailure(located, error);
	}
}

function locateCritic(directory: string): string[] {
	const critic = path.join(directory, 'critic');
	return fs.existsSync(critic) && locateCheckpoint(critic)?.path === critic ? [critic] : [];
}

function withFailure(metadata: SaveMetadata, error: unknown): SaveMetadata {
	if (error instanceof DamageError) {
		return {...metadata, problem: {status: error.problem.status, message: error.message}};
	}

	const isForeign = error instanceof UserError && !(error instanceof FileError);
	return {...(isForeign ? {sources: []} : metadata), error: messageOf(error)};
}
