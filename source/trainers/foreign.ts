import path from 'node:path';
import {UserError} from '../checkpoint/errors.js';
import {compareNaturally} from '../text/format.js';
import {readText} from '../codecs/json.js';
import {readHead} from '../storage/byte-source.js';
import {isCommitting} from '../storage/local/commit.js';
import {
	describeFile, exists, isDirectory, isFile, listDirectory,
} from '../storage/files.js';
import {stagingPrefix, stagingsAbove} from '../storage/local/staging-owner.js';
import {trackers} from './locate.js';
import {stepFromName} from '../formats/step.js';

/** Why nothing at `source` can be opened: as exact a reason as can be found. */
export function notACheckpoint(source: string): UserError {
	if (!exists(source)) {
		const staging = stagingsAbove(source).find(other => isCommitting(other.path));
		const advice = staging ? ` An interrupted --overwrite may have moved it into ${staging.path}. Run that command again, which first puts it back.` : '';
		return new UserError('uncoded', `${source} does not exist.${advice}`);
	}

	const names = isDirectory(source) ? listDirectory(source) : [];
	const foreign = foreignFormat(source, names);
	if (foreign !== undefined) {
		return new UserError('uncoded', `${source} is ${foreign}, which ckptop does not read.`);
	}

	const tracker = names.find(name => trackers.has(name) && isFile(path.join(source, name)));
	if (tracker !== undefined) {
		const text = readText(path.join(source, tracker)).trim();
		const step = trackers.get(tracker)!(text).find(name => names.includes(name) && isDirectory(path.join(source, name)));
		return step === undefined
			? new UserError('uncoded', `${path.join(source, tracker)} names ${JSON.stringify(text.slice(0, 80))}, but no such checkpoint is there.`)
			: notACheckpoint(path.join(source, step));
	}

	const newest = names.filter(name => stepFromName(name) !== undefined).toSorted(compareNaturally).at(-1);
	if (newest !== undefined) {
		return new UserError('uncoded', `${source} looks like a run, not one checkpoint. Name one of its steps, such as ${newest}; \`ckptop latest\` prints the newest good one.`);
	}

	return new UserError('uncoded', `${source} is not a checkpoint: ${isDirectory(source) ? 'it holds no files of a format' : 'it is in no format'} that ckptop reads.`);
}

/** Output is written at offsets, so an unfinished file can have its full length and a good header, with holes for tensors. */
export function refuseUnfinishedOutput(source: string): void {
	const parts = source.split(path.sep);
	if (parts.some((part, index) => part.startsWith(stagingPrefix) && !parts[index + 1]?.startsWith('old-'))) {
		throw new UserError('uncoded', `${source} is ckptop's unfinished output, not a checkpoint.`);
	}
}

export function foreignFormat(source: string, names: string[]): string | undefined {
	const file = describeFile(source);
	const head = file ? readHead(file, 4).toString('latin1') : '';
	const holds = (pattern: RegExp): boolean => names.some(name => pattern.test(name));
	const formats: Array<[boolean, string]> = [
		[head === 'GGUF' || holds(/\.gguf$/), 'a GGUF model'],
		[holds(/^(?:_CHECKPOINT_METADATA|_METADATA|manifest\.ocdbt|_sharding)$/), 'an Orbax checkpoint'],
		[[source, ...names.map(name => path.join(source, name))].some(entry => isMegatronRank(entry)) || isMegatronRank(path.dirname(source)), 'in Megatron\'s legacy format'],
		[head === '\u0089HDF', 'an HDF5 file'],
		[head.startsWith('\u001F\u008B') || head === '(\u00B5/\u00FD', 'a compressed file'],
	];
	return formats.find(([applies]) => applies)?.[1];
}

const isMegatronRank = (directory: string): boolean => /^mp_rank(?:_\d+)+$/.test(path.basename(directory)) && exists(path.join(directory, 'model_optim_rng.pt'));
