import path from 'node:path';
import * as v from 'valibot';
import type {Dtype} from '../../checkpoint/dtypes.js';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {requireShape} from '../../checkpoint/limits.js';
import {bytesOf} from '../../checkpoint/pieces.js';
import {grouped} from '../../text/format.js';
import {
	isRecord, membersOf, parseJson, readText,
} from '../../codecs/json.js';
import {conform, count, named} from '../../codecs/schema.js';
import {refuseLfsPointer} from '../../codecs/signatures.js';
import {withByteSource} from '../../storage/byte-source.js';
import {isDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {takeFile, wholeRegion, wholeTensor} from '../reading/add-files.js';
import {describeHeader} from '../reading/tensor-set.js';
import {chooseManifest, isRepository, repositoryOf} from './repository.js';

export const forge: Format = {name: 'forge', claims: isRepository, open};

const schema = v.object({
	self: v.nullish(v.string()),
	parent: v.nullish(v.string()),
	step: v.nullish(count),
	tag: v.nullish(v.string()),
	dtype: v.nullish(v.string()),
	config: v.optional(v.unknown()),
	tensors: named(v.object({
		dtype: v.picklist(['f32', 'f16', 'bf16', 'u16', 'i32']), shape: v.unknown(), shard: v.string(), offset: count, nbytes: count,
	})),
});

function open(source: string, options: OpenOptions): OpenCheckpoint {
	const repository = isDirectory(source) ? source : repositoryOf(source);
	const file = isDirectory(source) || options.manifest !== undefined ? chooseManifest(repository, options.manifest) : source;
	const text = readText(file);
	const manifest = conform(schema, parseJson(text, file), file);
	const builder = new CheckpointBuilder();

	const ends = new Map<string, number>();
	for (const {shard, offset, nbytes} of manifest.tensors.values()) {
		ends.set(shard, Math.max(ends.get(shard) ?? 0, offset + nbytes));
	}

	const regions = new Map([...ends].map(([shard, end]) => [shard, builder.attempt(() => takeShard(builder, namedFile(repository, shard, file), end))]));
	const weights = [...manifest.tensors].map(([name, {dtype, shape, shard, offset, nbytes}]) => {
		const header = {name, dtype: dtype.toUpperCase() as Dtype, shape: requireShape(file, name, shape)};
		if (nbytes !== bytesOf(header)) {
			builder.report(corrupt(file, `gives ${name} ${grouped(nbytes)} bytes, but ${describeHeader(header)} takes ${grouped(bytesOf(header))}.`, name));
		}

		const tensor = wholeTensor(builder, {...header, location: {region: regions.get(shard) ?? 0, offset}});
		return regions.get(shard) === undefined ? {...tensor, pieces: new Float64Array()} : tensor;
	});

	const model = isRecord(manifest.config) && isRecord(manifest.config['model']) ? manifest.config['model'] : null;
	return builder.finish({
		format: 'forge',
		path: file,
		root: repository,
		step: manifest.step ?? undefined,
		weights,
		details: {
			manifest: manifest.self ?? path.basename(file), tag: manifest.tag ?? null, dtype: manifest.dtype ?? null, shards: ends.size, parent: manifest.parent ?? null, model,
		},
		fileMetadata: () => ({format: 'forge', step: String(manifest.step ?? 0), config: membersOf(text).get('config') ?? '{}'}),
	});
}

const lfsPointerBytes = 1024;

function takeShard(builder: CheckpointBuilder, file: string, end: number): number {
	// Which hash names a shard is not specified. One as long as a SHA-256 is taken for that.
	const shard = takeFile(builder, {path: file, sha256: /^([\da-f]{64})(?:\.|$)/i.exec(path.basename(file))?.[1]});
	if (shard.size < Math.max(end, lfsPointerBytes)) {
		withByteSource(shard, refuseLfsPointer);
	}

	if (shard.size < end) {
		throw incomplete(file, `is ${grouped(shard.size)} bytes, but the manifest needs ${grouped(end)}. It was cut short.`);
	}

	return wholeRegion(builder, shard);
}
