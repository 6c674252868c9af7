import * as v from 'valibot';
import {type Box, share, wholeBox} from '../../core/box.js';
import {dtypes} from '../../core/dtypes.js';
import {UserError, corrupt, incomplete} from '../../core/errors.js';
import {requireShape} from '../../core/limits.js';
import {asRecord, parseJson, readText} from '../codecs/json.js';
import {conform, count, namedSchema, worldSize} from '../codecs/schema.js';
import {isFile} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {namedFile} from '../reading/names.js';

export const manifestName = 'manifest.json';
export const manifestVersion = 1;

const sha256 = v.pipe(v.string(), v.regex(/^[\da-f]{64}$/i, 'Expected 64 hexadecimal digits'));
const files = namedSchema(v.object({rank: count, bytes: count, sha256}));
const tensor = v.object({dtype: v.picklist(dtypes), shape: v.unknown(), placement: v.picklist(['rows', 'replicated'])});

const schema = v.object({
	format: v.literal('sharded'),
	version: v.literal(manifestVersion),
	step: v.nullish(count),
	world_size: worldSize,
	tensors: namedSchema(tensor),
	files,
	optimizer_files: v.nullish(files),
	export: v.nullish(v.object({family: v.nullish(v.string())})),
	resharded_from: v.optional(v.unknown()),
	metrics: v.nullish(v.object({loss: v.optional(v.unknown())})),
});

export type Manifest = v.InferOutput<typeof schema> & {text: string; path: string};

export type ManifestFile = {rank: number; path: string; bytes: number; sha256: string};

export function readManifest(directory: string): Manifest {
	const file = path.join(directory, manifestName);
	if (!isFile(file)) {
		throw incomplete(file, 'is missing. It is written last, so the save has not finished.');
	}

	const text = readText(file);
	const json = parseJson(text, file);
	const {version} = asRecord(json);
	if (typeof version === 'number' && version > manifestVersion) {
		const message = `${file} has version ${version} of the sharded format, `
			+ `and this ckptop reads only up to ${manifestVersion}. Upgrade ckptop.`;
		throw new UserError('unsupported-version', message, {path: file, version});
	}

	const manifest = conform(schema, json, file);
	for (const [name, {shape, placement}] of manifest.tensors) {
		if (requireShape(file, name, shape).length === 0 && placement === 'rows') {
			throw corrupt(file, `cuts the scalar ${name} into rows.`, name);
		}
	}

	return {...manifest, text, path: file};
}

/** One file for each rank, in order. There may be no optimizer files at all. */
export function listedFiles(manifest: Manifest, key: 'files' | 'optimizer_files'): ManifestFile[] {
	const listed = [...manifest[key] ?? []]
		.map(([name, entry]) => ({...entry, path: namedFile(path.dirname(manifest.path), name, manifest.path)}))
		.toSorted((a, b) => a.rank - b.rank);
	const isOneForEachRank = listed.length === manifest.world_size && listed.every(({rank}, index) => rank === index);
	if (!isOneForEachRank && (key === 'files' || listed.length > 0)) {
		const statement = `has a world_size of ${manifest.world_size}, but its ${key} are not one for each rank.`;
		throw corrupt(manifest.path, statement);
	}

	return listed;
}

export type RowPlacement = {shape: number[]; isReplicated: boolean};

/** The part of a tensor that a rank's file holds: all of it, or that rank's rows. */
export function boxOfRank({shape, isReplicated}: RowPlacement, rank: number, ranks: number): Box {
	return isReplicated || shape.length === 0 ? wholeBox(shape) : share(wholeBox(shape), 0, rank, ranks);
}
