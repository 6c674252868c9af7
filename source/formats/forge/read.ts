// The `forge` format: a repository of raw shard files. Each version has a manifest that says where its tensors lie.
import * as v from 'valibot';
import type {Dtype} from '../../core/dtypes.js';
import {corrupt, incomplete} from '../../core/errors.js';
import {requireShape} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {bytesOf} from '../../core/pieces.js';
import {asRecord, isRecord, membersOf, parseJson, readText} from '../codecs/json.js';
import {conform, count, namedSchema} from '../codecs/schema.js';
import {refuseLfsPointer} from '../codecs/signatures.js';
import {withByteSource} from '../../storage/byte-source.js';
import {isDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {grouped} from '../../core/text.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {takeFile, wholeRegion, wholeTensor} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {describeHeader} from '../reading/tensor-set.js';
import {chooseManifest, isRepository, repositoryOf} from './repository.js';

export const forge: Format = {name: 'forge', claims: isRepository, hasVersions: true, open};

const entrySchema = v.object({
	dtype: v.picklist(['f32', 'f16', 'bf16', 'u16', 'i32']),
	shape: v.unknown(),
	shard: v.string(),
	offset: count,
	nbytes: count,
});

const schema = v.object({
	self: v.nullish(v.string()),
	parent: v.nullish(v.string()),
	step: v.nullish(count),
	tag: v.nullish(v.string()),
	dtype: v.nullish(v.string()),
	config: v.optional(v.unknown()),
	tensors: namedSchema(entrySchema),
});

type Entries = Map<string, v.InferOutput<typeof entrySchema>>;

function open(source: string, options: OpenOptions): OpenCheckpoint {
	const isManifest = !isDirectory(source);
	const repository = isManifest ? repositoryOf(source) : source;
	const file = isManifest && options.manifest === undefined ? source : chooseManifest(repository, options.manifest);
	const text = readText(file);
	const manifest = conform(schema, parseJson(text, file), file);
	const builder = new CheckpointBuilder();
	builder.indexFiles.push(file);

	const regions = takeShards(builder, manifest.tensors, shard => namedFile(repository, shard, file));
	const {model} = asRecord(manifest.config);
	return builder.finish({
		format: 'forge',
		path: file,
		root: repository,
		step: manifest.step ?? undefined,
		weights: readTensors(builder, file, manifest.tensors, regions),
		details: {
			manifest: manifest.self ?? path.basename(file),
			tag: manifest.tag ?? null,
			dtype: manifest.dtype ?? null,
			shards: regions.size,
			parent: manifest.parent ?? null,
			model: isRecord(model) ? model : null,
		},
		fileMetadata: () => ({
			format: 'forge',
			step: String(manifest.step ?? 0),
			config: membersOf(text).get('config') ?? '{}',
		}),
	});
}

/** The region of each shard, by its name. That of a damaged shard is undefined. */
type Regions = Map<string, number | undefined>;

function takeShards(builder: CheckpointBuilder, entries: Entries, pathOf: (shard: string) => string): Regions {
	const neededBytes = new Map<string, number>();
	for (const {shard, offset, nbytes} of entries.values()) {
		neededBytes.set(shard, Math.max(neededBytes.get(shard) ?? 0, offset + nbytes));
	}

	return new Map([...neededBytes].map(([shard, bytes]) =>
		[shard, builder.attempt(() => takeShard(builder, pathOf(shard), bytes))]));
}

const longestLfsPointer = 1024;

function takeShard(builder: CheckpointBuilder, file: string, neededBytes: number): number {
	// Forge does not specify which hash names a shard. One with 64 digits is taken to be a SHA-256.
	const sha256 = /^([\da-f]{64})(?:\.|$)/i.exec(path.basename(file))?.[1];
	const shard = takeFile(builder, {path: file, sha256});
	if (shard.size < Math.max(neededBytes, longestLfsPointer)) {
		withByteSource(shard, refuseLfsPointer);
	}

	if (shard.size < neededBytes) {
		const statement = `is ${grouped(shard.size)} bytes, but the manifest needs ${grouped(neededBytes)}.`;
		throw incomplete(file, `${statement} It was cut short.`);
	}

	return wholeRegion(builder, shard);
}

function readTensors(builder: CheckpointBuilder, manifest: string, entries: Entries, regions: Regions): Tensor[] {
	return [...entries].map(([name, {dtype, shape, shard, offset, nbytes}]) => {
		const header = {name, dtype: dtype.toUpperCase() as Dtype, shape: requireShape(manifest, name, shape)};
		if (nbytes !== bytesOf(header)) {
			const expected = `${describeHeader(header)} takes ${grouped(bytesOf(header))}`;
			builder.report(corrupt(manifest, `gives ${name} ${grouped(nbytes)} bytes, but ${expected}.`, name));
		}

		const region = regions.get(shard);
		return region === undefined
			? {...header, fileTable: builder.fileTable, pieces: new Float64Array()}
			: wholeTensor(builder, {...header, location: {region, offset}});
	});
}
