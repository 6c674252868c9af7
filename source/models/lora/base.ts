// The model that an adapter is merged into.
import {join as joinWords} from 'shlex';
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Config} from '../../formats/hf/config.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {quantisedLoadOf} from '../../saves/trainers/trl.js';
import {exists, isDirectory} from '../../storage/files.js';
import {basename, dirname} from '../../storage/location.js';
import {findModel, hubCacheDirectory, isHubId} from '../hub-cache.js';
import {type Decoded, decodeTensors} from '../quantised/decode.js';
import type {Identity} from '../transformers/index.js';
import type {Adapter} from './adapter.js';
import {isLoraTensor} from './tensors.js';

/** The base that the adapter's config names, if it is on this machine. */
export function findRecordedBase({settings}: Adapter): string | undefined {
	return findModel(settings.base_model_name_or_path ?? '', settings.revision ?? undefined);
}

export function missingBase({checkpoint: {path}, settings}: Adapter): UserError {
	const name = settings.base_model_name_or_path ?? '';
	const notCached = `is neither a directory here nor in the cache ${hubCacheDirectory()}`;
	const places = isHubId(name) ? notCached : 'does not exist';
	const fact = name === '' ? 'does not say which model that is' : `its base, ${name}, ${places}`;
	const message = `${path} holds an adapter without its base, and ${fact}. Give the base with ${mention('base')}.`
		+ describeDownload(name, settings.revision ?? undefined);
	return new UserError('base-not-found', message, {path, base: name || null});
}

function describeDownload(name: string, revision?: string): string {
	const command = joinWords(['hf', 'download', name, ...revision === undefined ? [] : ['--revision', revision]]);
	return isHubId(name) ? `\nTo get it from the Hub, run: ${command}` : '';
}

export function openBase(path: string): OpenCheckpoint {
	if (!exists(path)) {
		// An id that is not in the cache has been taken for a relative path.
		const id = exists(dirname(path)) ? '' : `${basename(dirname(path))}/${basename(path)}`;
		const message = `${mention('base')} needs a model's directory, or the id of a model in the cache `
			+ `${hubCacheDirectory()}, but there is no ${path}. Nothing is downloaded.${describeDownload(id)}`;
		throw new UserError('not-found', message, {path});
	}

	const base = requireConvertible(openCheckpoint(path));
	if (base.weights.some(weight => isLoraTensor(weight))) {
		const message = `The base ${path} holds an adapter itself. Merge that first, `
			+ `and give the result as ${mention('base')}.`;
		throw new UserError('base-mismatch', message, {path});
	}

	return base;
}

/** The base as the adapter saw it in training, in its own dtype. Undefined if it is not quantised. */
export function decodeBase(path: string, weights: Expression[], config: Config | undefined): Decoded | undefined {
	try {
		return decodeTensors(weights, config);
	} catch (error) {
		if (!(error instanceof UserError) || !['unsupported-quantisation', 'config-needed'].includes(error.code)) {
			throw error;
		}

		const message = `The base in ${path} is quantised. ${error.message}\n`
			+ `Merge into the unquantised model with ${mention('base')}. From a whole training state, `
			+ `take ${mention('adapterOnly')} first.`;
		throw new UserError('quantised-base', message, {path, tensor: null, ...error.fields});
	}
}

/** `load_in_4bit` quantises a plain model as it is loaded, and the adapter's config still names the plain one. */
export function refuseIfTrainedQuantised({checkpoint: {path}}: Adapter, base: string): void {
	const bits = quantisedLoadOf(isDirectory(path) ? path : dirname(path));
	if (bits !== undefined) {
		const message = `The adapter in ${path} was trained on ${base} loaded in ${bits} bits, so a merge into the `
			+ 'original weights would not give the trained model. For that, load the base as in training, write it '
			+ `with save_pretrained, and give the copy as ${mention('base')}. `
			+ `${mention('base', base)} merges into the original weights all the same.`;
		throw new UserError('base-not-quantised', message, {path, base, bits});
	}
}

/** Families may have the same names and shapes, so only the class that peft recorded tells them apart. */
export async function checkBaseFamily(
	{settings}: Adapter,
	{path, identity}: {path: string; identity: Identity | undefined},
	options: AllowOptions,
): Promise<string[]> {
	const {base_model_class: className, parent_library: library} = settings.auto_mapping ?? {};
	if (!className || !library?.startsWith('transformers.') || !identity?.family || identity.isCustom) {
		return [];
	}

	const {tableEntry} = await import('../transformers/table.js');
	const trainedOn = tableEntry('class', className)?.type;
	// The adapter may be of another head, or of the language model alone.
	const stemOf = (type = ''): string => type.replace(/_text(?:_model)?$/, '');
	if (!trainedOn || identity.family.parts.some(({entry}) => stemOf(entry.type) === stemOf(trainedOn))) {
		return [];
	}

	const message = `${settings.path} says that the adapter was trained on a ${className}, `
		+ `but the base ${path} is a ${identity.family.className}.`;
	return [refuseUnlessAllowed(new UserError('base-mismatch', message, {path}), options)];
}
