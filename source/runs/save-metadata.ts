import {DamageError, FileError, UserError, messageOf} from '../core/errors.js';
import {isFirstReleaseVerdictValid} from '../models/examine/first-release.js';
import {isDirectory, listDirectory, realPath} from '../storage/files.js';
import {isWithin} from '../storage/location.js';
import {digestOf, summariseFilesSync} from '../saves/file-summary.js';
import {foreignFormat} from '../saves/foreign.js';
import {copyTraitsOf} from '../saves/half-copied.js';
import type {Inventory} from '../saves/inventory.js';
import {locateCheckpoint} from '../saves/open.js';
import {type OpenSave, openSave} from '../saves/save.js';
import {type StoredVerdict, readPartVerdict} from './ledger/records.js';
import {type SaveMetadata, joinVerdicts, versionDetails} from './save.js';

/** The format alone, from listings. */
export function locateSave(path: string): SaveMetadata {
	try {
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
		return located.format === undefined ? located : metadataOf(openSave(path, {companions, optimizer: true}));
	} catch (error) {
		return withFailure(located, error);
	}
}

function withFailure(metadata: SaveMetadata, error: unknown): SaveMetadata {
	if (error instanceof DamageError) {
		return {...metadata, problem: {status: error.problem.status, message: error.message}};
	}

	const isNoCheckpoint = error instanceof UserError && !(error instanceof FileError);
	return {...(isNoCheckpoint ? {sources: []} : metadata), error: messageOf(error)};
}

function metadataOf(opened: OpenSave): SaveMetadata {
	const {inventory, main, problems: [problem], lacks, readRecord} = opened;
	const {format, step, worldSize, loss, weights, details} = main;
	const {metrics, monitor, isFinished} = readRecord();
	return {
		format,
		sources: inventory.parts,
		step,
		worldSize,
		loss,
		problem: problem && {status: problem.status, message: problem.message},
		lacks: problem ? undefined : lacks,
		isAdapter: weights.length > 0 && inventory.files.some(({name}) => name === 'adapter_config.json'),
		metrics: Number.isFinite(loss) ? {loss: loss!, ...metrics} : metrics,
		monitor,
		isFinished,
		weightsStamp: weightsStampOf(inventory),
		copyTraits: copyTraitsOf(inventory),
		earlierVerdict: earlierVerdictOf(inventory),
		details: format === 'forge' ? versionDetails(details) : undefined,
	};
}

function weightsStampOf({files}: Inventory): string {
	const weights = files.filter(({role}) => role === 'weights');
	return digestOf(weights.map(({name, size, modifiedAt}) => `${name}\0${size}\0${modifiedAt}`).toSorted());
}

/** The verdict that version 0.1 stored, if that version read every file which is checked today. */
function earlierVerdictOf({path, parts}: Inventory): StoredVerdict | undefined {
	const stampOf = (): string | undefined => summariseFilesSync(path)?.stamp;
	const verdict = joinVerdicts(parts.map(part => readPartVerdict(part, stampOf)));
	return verdict && isFirstReleaseVerdictValid(path, verdict) ? verdict : undefined;
}
