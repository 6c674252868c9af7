// Reads GGUF for inspect and verify. The format has no checksums.
import {volume, wholeBox} from '../../core/box.js';
import type {Tensor} from '../../core/checkpoint.js';
import {firstOfEach} from '../../core/collections.js';
import {isDtype} from '../../core/dtypes.js';
import {corrupt, incomplete} from '../../core/errors.js';
import {ggmlBytes, ggmlTypes} from '../../core/ggml-types.js';
import {PieceList} from '../../core/pieces.js';
import {withByteSource} from '../../storage/byte-source.js';
import {requireLength} from '../codecs/safetensors.js';
import type {Format, OpenCheckpoint} from '../format.js';
import {takeFile, wholeRegion, wholeTensor} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {type GgufEntry, readGgufHeader} from './header.js';

/** It claims no directory: a GGUF file beside a model's weights is a copy, and never the checkpoint. */
export const gguf: Format = {name: 'gguf', claims: () => false, open};

function open(path: string): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const parts = readParts(builder, readPart(builder, path));
	const {metadata} = parts[0]!;
	const architecture = metadata.get('general.architecture');
	const weights = parts.flatMap(({entries, region}) => entries.map(entry => tensorOf(builder, entry, region)));
	return builder.finish({
		format: 'gguf',
		path,
		weights: firstOfEach(weights, ({name}) => name),
		scales: parts.flatMap(({entries, region}) => entries.flatMap(entry => scalesOf(builder, entry, region) ?? [])),
		details: {
			export_family: typeof architecture === 'string' ? architecture : undefined,
			metadata: Object.fromEntries(metadata),
		},
	});
}

type Part = ReturnType<typeof readPart>;

function readPart(builder: CheckpointBuilder, path: string) {
	const file = takeFile(builder, {path});
	const {metadata, entries, end, paddedEnd} = withByteSource(file, readGgufHeader);
	builder.attempt(() => {
		// Some writers do not pad the last tensor.
		requireLength(file, file.size === end ? end : paddedEnd, 'its header');
	});
	return {path, metadata, entries, region: wholeRegion(builder, file)};
}

/** All the files of the model that `named` is one of. llama.cpp finds them by their names, as here. */
function readParts(builder: CheckpointBuilder, named: Part): Part[] {
	const {path, metadata} = named;
	const count = Number(metadata.get('split.count') ?? 1);
	if (!(count > 1)) {
		return [named];
	}

	const padded = (number: number): string => String(number).padStart(5, '0');
	const endingOf = (index: number): string => `-${padded(index + 1)}-of-${padded(count)}.gguf`;
	const own = Number(metadata.get('split.no'));
	if (!(own < count && count < 2 ** 16 && path.endsWith(endingOf(own)))) {
		const fault = `is one of ${count} files of a split model, but its name does not end in ${endingOf(own)}, `
			+ 'so the others cannot be found.';
		builder.report(incomplete(path, fault));
		return [named];
	}

	const stem = path.slice(0, -endingOf(own).length);
	const parts = Array.from({length: count}, (_, index) => stem + endingOf(index))
		.flatMap(each => each === path ? named : builder.attempt(() => readPart(builder, each)) ?? []);
	const names = parts.flatMap(({entries}) => entries.map(({name}) => name));
	const stated = Number(metadata.get('split.tensors.count') ?? names.length);
	if (builder.isSound && (names.length !== stated || new Set(names).size !== stated)) {
		builder.report(corrupt(path, `states ${stated} tensors, but the ${count} files do not hold each once.`));
	}

	return parts;
}

function tensorOf(builder: CheckpointBuilder, {name, type, shape, offset}: GgufEntry, region: number): Tensor {
	const location = {region, offset};
	if (isDtype(type)) {
		return wholeTensor(builder, {name, dtype: type, shape, location});
	}

	const inBytes = shape.with(-1, ggmlBytes(type, shape.at(-1)!));
	return {...wholeTensor(builder, {name, dtype: 'U8', shape: inBytes, location}), blocks: {type, shape}};
}

/** The scales of a quantised tensor, as a strided view with a row for each block. */
function scalesOf({fileTable}: CheckpointBuilder, entry: GgufEntry, region: number): Tensor | undefined {
	const {values, bytes, scales} = ggmlTypes[entry.type];
	if (scales.length === 0) {
		return undefined;
	}

	const header = {name: entry.name, dtype: 'F16' as const, shape: [volume(entry.shape) / values, scales.length]};
	const pieces = new PieceList(header);
	pieces.add(wholeBox(header.shape), {region, offset: entry.offset + scales[0]!, strides: [bytes / 2, 1]});
	return {...header, fileTable, ...pieces.tables()};
}
