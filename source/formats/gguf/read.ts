// Reads GGUF for inspect and verify. The format has no checksums.
import {volume, wholeBox} from '../../core/box.js';
import type {Tensor} from '../../core/checkpoint.js';
import {isDtype} from '../../core/dtypes.js';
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
	const file = takeFile(builder, {path});
	const {metadata, entries, end, paddedEnd} = withByteSource(file, readGgufHeader);
	builder.attempt(() => {
		// Some writers do not pad the last tensor.
		requireLength(file, file.size === end ? end : paddedEnd, 'its header');
	});

	const parts = metadata.get('split.count');
	if (typeof parts === 'number' && parts > 1) {
		builder.warnings.push(`${path} is one of ${parts} files of a split model. The others were not looked at.`);
	}

	const region = wholeRegion(builder, file);
	const architecture = metadata.get('general.architecture');
	return builder.finish({
		format: 'gguf',
		path,
		weights: entries.map(entry => tensorOf(builder, entry, region)),
		scales: entries.flatMap(entry => scalesOf(builder, entry, region) ?? []),
		details: {
			export_family: typeof architecture === 'string' ? architecture : undefined,
			metadata: Object.fromEntries(metadata),
		},
	});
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
