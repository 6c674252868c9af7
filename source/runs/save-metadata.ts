import * as v from 'valibot';
import {DamageError, FileError, UserError, messageOf} from '../core/errors.js';
import {schemeOfCheckpoint} from '../models/quantised/scheme.js';
import {pieceCount} from '../core/pieces.js';
import {isDirectory, listDirectory, realPath} from '../storage/files.js';
import {basename, isWithin} from '../storage/location.js';
import {holdsOnlyUnknownFiles, isRunDirectory} from '../saves/boundaries.js';
import {foreignFormat} from '../saves/foreign.js';
import {copyTraitsOf} from '../saves/half-copied.js';
import {parseSaveName} from '../saves/names.js';
import {locateCheckpoint} from '../saves/open.js';
import {type OpenSave, openSave} from '../saves/save.js';
import {identify} from './ledger/identity.js';
import {type SaveMetadata, forgeVersionSchema} from './save.js';

/** The format alone, from listings. */
export function locateSave(path: string): SaveMetadata {
	try {
		// A finished run has its final model at its top.
		if (!parseSaveName(basename(path)).isExact && isRunDirectory(path)) {
			return {sources: [], isNoSave: true};
		}

		const found = locateCheckpoint(path);
		// One rank's file leads to the directory around it, and a tracker file to a save beside it.
		if (found && (isWithin(found.path, path) || isWithin(found.path, realPath(path)))) {
			return {format: found.format, sources: [found.path]};
		}

		const foreign = found ? undefined : foreignFormat(path, isDirectory(path) ? listDirectory(path) : []);
		return {sources: [], error: foreign && `It is ${foreign}, which ckptop does not read.`};
	} catch (error) {
		return withFailure({sources: []}, error);
	}
}

/** For a wide checkpoint this takes seconds and hundreds of megabytes, so the watcher has a child process do it. */
export function readSaveMetadata({path, companions}: {path: string; companions?: string[]}): SaveMetadata {
	const located = locateSave(path);
	try {
		if (located.format === undefined) {
			const isNoSave = located.isNoSave ?? (located.error === undefined && holdsOnlyUnknownFiles(path));
			return {...located, isNoSave};
		}

		return metadataOf(openSave(path, {companions, optimizer: true}));
	} catch (error) {
		return withFailure(located, error);
	}
}

function withFailure(metadata: SaveMetadata, error: unknown): SaveMetadata {
	if (error instanceof DamageError) {
		return {...metadata, problem: {status: error.problem.status, message: error.message}};
	}

	const isNoCheckpoint = error instanceof UserError && !(error instanceof FileError);
	return {...(isNoCheckpoint ? {sources: []} : metadata), error: messageOf(error), isUnreadable: !isNoCheckpoint};
}

function metadataOf(opened: OpenSave): SaveMetadata {
	const {inventory, main, problems: [problem], lacks, readRecord} = opened;
	const {format, step, worldSize, loss, weights, details} = main;
	const {metrics, unparsed, monitor, runId, logMark, isFinished, plannedSteps, batches, samples} = readRecord();
	return {
		format,
		sources: inventory.parts,
		trainer: inventory.trainer.label,
		step,
		worldSize,
		pieces: weights.reduce((sum, {pieces, shape}) => sum + pieceCount(pieces, shape.length), 0),
		loss,
		problem: problem && {status: problem.status, message: problem.message},
		lacks: problem ? undefined : lacks,
		isAdapter: weights.length > 0
			&& [...inventory.files, ...main.sideFiles].some(({name}) => name === 'adapter_config.json'),
		quantisation: schemeOfCheckpoint(main),
		metrics: Number.isFinite(loss) ? {loss: loss!, ...metrics} : metrics,
		unparsed,
		monitor,
		runId,
		logMark,
		isFinished,
		plannedSteps,
		batches,
		samples,
		identity: identify(inventory),
		copyTraits: copyTraitsOf(inventory),
		details: format === 'forge' ? v.parse(forgeVersionSchema, details) : undefined,
	};
}
