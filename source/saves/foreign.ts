// Says what a path is, when it is not a checkpoint that ckptop can open.
import {UserError, incomplete} from '../core/errors.js';
import {compareNaturally} from '../core/text.js';
import {readText} from '../formats/codecs/json.js';
import {readHead} from '../storage/byte-source.js';
import {describeFile, exists, isDirectory, isFile, listDirectory, namesIn} from '../storage/files.js';
import {isCommitting} from '../storage/local/commit.js';
import {stagingsAbove} from '../storage/local/staging-owner.js';
import {basename, dirname, join, sep} from '../storage/location.js';
import {isLockedInBucket} from '../storage/s3/transaction.js';
import {stagingPrefix} from '../storage/transaction.js';
import {mention} from '../core/mentions.js';
import {isTrackerName, mayBeSaveFile, parseSaveName, runFolderNames} from './names.js';
import {isHusk} from './resume.js';
import {readTracker} from './trackers.js';

// The search for runs only improves a message, so it must stay quick in a large directory.
const foldersSearched = 50;

/** Why nothing at `source` can be opened, as exactly as can be found. */
export function notACheckpoint(source: string): UserError {
	const fields = {path: source};
	if (!exists(source)) {
		return new UserError('not-found', `${source} does not exist.${adviceOnInterruptedOverwrite(source)}`, fields);
	}

	const names = isDirectory(source) ? listDirectory(source) : [];
	const foreign = foreignFormat(source, names);
	if (foreign !== undefined) {
		return new UserError('unsupported-format', `${source} is ${foreign}, which ckptop does not read.`, fields);
	}

	const tracker = names.find(name => isTrackerName(name) && isFile(join(source, name)));
	if (tracker !== undefined) {
		return whyTrackerFails(join(source, tracker));
	}

	if (isHusk(basename(source), names.map(name => isDirectory(join(source, name)) ? `${name}/` : name))) {
		const message = `${source} is not a checkpoint any more: the trainer's rotation has removed its weights.`;
		return new UserError('not-a-checkpoint', message, fields);
	}

	const newest = newestSaveIn(source);
	if (newest !== undefined) {
		const message = `${source} looks like a run, not one checkpoint. Name one of its saves, such as ${newest}.\n`
			+ `\`ckptop latest ${source}\` verifies from the newest back and prints the first good one, `
			+ `and \`ckptop list ${source}\` shows them all.`;
		return new UserError('is-a-run', message, {...fields, newest});
	}

	if (names.slice(0, foldersSearched).some(name => newestSaveIn(join(source, name)) !== undefined)) {
		const message = `${source} holds runs, and is not one checkpoint. \`ckptop runs ${source}\` lists them.`;
		return new UserError('is-a-sweep', message, fields);
	}

	const gguf = names.find(name => name.endsWith('.gguf'));
	if (gguf !== undefined) {
		const message = `${source} is not a checkpoint. To read GGUF, name the file: ${join(source, gguf)}`;
		return new UserError('not-a-checkpoint', message, fields);
	}

	const reason = isDirectory(source) ? 'it holds no files of a format' : 'it is in no format';
	return new UserError('not-a-checkpoint', `${source} is not a checkpoint: ${reason} that ckptop reads.`, fields);
}

function adviceOnInterruptedOverwrite(source: string): string {
	const staging = stagingsAbove(source).find(({path}) => isCommitting(path));
	if (!staging) {
		return '';
	}

	return ` An interrupted ${mention('overwrite')} may have moved it into ${staging.path}. `
		+ 'Run that command again, which first puts it back.';
}

function whyTrackerFails(tracker: string): UserError {
	const save = readTracker(tracker).map(name => join(dirname(tracker), name)).find(path => isDirectory(path));
	if (save !== undefined && dirname(save) === dirname(tracker)) {
		return notACheckpoint(save);
	}

	const text = readText(tracker).trim().slice(0, 80);
	const fault = text === '' ? 'is empty' : `names ${JSON.stringify(text)}, but no such checkpoint is there`;
	return new UserError('stale-tracker', `${tracker} ${fault}. Name the save itself.`, {path: tracker});
}

/** The path of the last entry that is named like a save, in a directory or in its folder of checkpoints. */
function newestSaveIn(directory: string): string | undefined {
	const places = [directory, ...runFolderNames().map(name => join(directory, name))];
	const saves = places.flatMap(place => namesIn(place)
		.filter(name => parseSaveName(name).number !== undefined)
		.filter(name => mayBeSaveFile(name) || isDirectory(join(place, name)))
		.map(name => join(place, name)));
	return saves.toSorted(compareNaturally).at(-1);
}

/** Output is written at offsets, so an unfinished file can have its full length and a good header, but no tensors. */
export function refuseUnfinishedOutput(source: string): void {
	// A bucket has no rename, so there the objects of an output appear one by one.
	if (isLockedInBucket(source)) {
		const message = `${source} is being written by ckptop, or that job was killed. Wait, or run it again.`;
		throw incomplete(undefined, message);
	}

	const names = source.split(sep);
	// What an overwrite is replacing waits in the staging directory as `old-…`, and is whole.
	if (names.some((name, index) => name.startsWith(stagingPrefix) && !names[index + 1]?.startsWith('old-'))) {
		const message = `${source} is ckptop's unfinished output, not a checkpoint.`;
		throw new UserError('unfinished-output', message, {path: source});
	}
}

const orbaxNames = new Set(['_CHECKPOINT_METADATA', '_METADATA', 'manifest.ocdbt', '_sharding']);
const gzipSignature = '\u001F\u008B';
const zstdSignature = '(\u00B5/\u00FD';

/** Completes "It is …" for a well-known format that ckptop does not read. `names` are the entries of a directory. */
export function foreignFormat(source: string, names: string[]): string | undefined {
	const file = describeFile(source);
	const head = file ? readHead(file, 4).toString('latin1') : '';
	const nearby = [dirname(source), source, ...names.map(name => join(source, name))];
	const formats: Array<[applies: boolean, description: string]> = [
		[names.some(name => orbaxNames.has(name)), 'an Orbax checkpoint'],
		[nearby.some(path => isLegacyMegatronRank(path)), 'in Megatron\'s legacy format'],
		[head === '\u0089HDF', 'an HDF5 file'],
		[head.startsWith(gzipSignature) || head === zstdSignature, 'a compressed file'],
	];
	return formats.find(([applies]) => applies)?.[1];
}

function isLegacyMegatronRank(directory: string): boolean {
	return /^mp_rank(?:_\d+)+$/.test(basename(directory)) && exists(join(directory, 'model_optim_rng.pt'));
}
