import path from 'node:path';
import {DamageError, UserError} from '../checkpoint/errors.js';
import type {FormatName} from '../checkpoint/model.js';
import {isDirectory, listDirectory} from '../storage/files.js';
import {boostr} from '../formats/boostr/read.js';
import {dcp} from '../formats/dcp/read.js';
import {deepspeed} from '../formats/deepspeed/read.js';
import {dtensor} from '../formats/dtensor/read.js';
import {energon} from '../formats/energon/read.js';
import {foreignFormat, notACheckpoint, refuseUnfinishedOutput} from './foreign.js';
import {forge} from '../formats/forge/read.js';
import type {OpenCheckpoint, OpenOptions} from '../formats/format.js';
import {loneEntry} from '../formats/hf/files.js';
import {hf, torch} from '../formats/hf/read.js';
import {Locator, type Place} from './locate.js';
import {sharded} from '../formats/sharded/read.js';

// A directory goes to the first that claims it. A trainer's own files come before a gathered copy beside them, which may be rounded.
const locator = new Locator([sharded, dtensor, deepspeed, dcp, boostr, forge, hf, energon, torch]);

/** The format at `source`, and the directory or file that holds the data. It is cheap, and accepts a half-written checkpoint. */
export function locateCheckpoint(source: string, key?: string): {format: FormatName; path: string; otherRoles?: string[]} | undefined {
	const place = locator.locate(source, key);
	return place && {...place, format: place.format.name};
}

/** Reads a checkpoint's metadata. Damage that leaves it describable is in `problems`; any other is thrown. */
export function openCheckpoint(source: string, options: OpenOptions = {}): OpenCheckpoint {
	refuseUnfinishedOutput(source);
	const place = locator.locate(source, options.key) ?? locateLoneFile(source);
	if (!place || (place.format === torch && foreignFormat(place.path, []) !== undefined)) {
		throw notACheckpoint(source);
	}

	const {format, otherRoles} = place;
	if (options.manifest !== undefined && format !== forge) {
		throw new UserError('uncoded', `--manifest picks a version of a forge repository, but ${source} is ${format.name}.`);
	}

	const role = otherRoles && path.relative(source, place.path).split(path.sep).find(name => name === options.key);
	const key = role === undefined ? options.key : undefined;
	if (key !== undefined && ![dcp, hf, torch, deepspeed].includes(format)) {
		throw new UserError('uncoded', `There are no weights under ${key}: ${otherRoles ? `the roles are ${[path.basename(place.path), ...otherRoles].join(' and ')}` : `${source} holds only one model`}.`);
	}

	const checkpoint = format.open(place.path, {...options, key});
	if (options.key === undefined && otherRoles?.length) {
		checkpoint.warnings.unshift(`Took ${path.relative(source, place.path)}. There is also ${otherRoles.join(' and ')}, which --key picks.`);
	}

	return checkpoint;
}

/** For every writer: a checkpoint that has weights, and that `verify --quick` would pass. */
export function requireConvertible(checkpoint: OpenCheckpoint): OpenCheckpoint {
	requireSound(checkpoint);
	if (checkpoint.unconvertible !== undefined) {
		throw new UserError('uncoded', `${checkpoint.path} can be verified but not converted: ${checkpoint.unconvertible}.`);
	}

	if (checkpoint.weights.length === 0) {
		throw new UserError('uncoded', `${checkpoint.path} holds ${checkpoint.format === 'energon' ? 'dataloader state, and ' : ''}no weights.`);
	}

	return checkpoint;
}

export function requireSound({path: source, problems}: OpenCheckpoint): void {
	const [first] = problems;
	if (first) {
		throw new DamageError({...first, message: `${source} is ${first.status}: ${first.message}${problems.length > 1 ? '\n`ckptop verify` lists every problem.' : ''}`});
	}
}

// Only when asked for by name: in a listing, any directory with one .pt file in it would pass for a checkpoint.
function locateLoneFile(source: string): Place | undefined {
	const entry = isDirectory(source) ? loneEntry(listDirectory(source)) : undefined;
	return entry === undefined || foreignFormat(source, []) !== undefined ? undefined : {format: entry.endsWith('.safetensors') ? hf : torch, path: source};
}
