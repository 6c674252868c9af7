// Takes files into a builder's store, with the regions that vouch for their bytes.
import {wholeBox} from '../../checkpoint/box.js';
import {incomplete} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {type Location, PieceList} from '../../checkpoint/pieces.js';
import {type StoredFile, addRegion} from '../../checkpoint/file-table.js';
import type {Value} from '../../codecs/pickle/values.js';
import {type TensorHeader, readSafetensors, requireLength} from '../../codecs/safetensors.js';
import {headOf, isLegacyTorch} from '../../codecs/signatures.js';
import {readArchive, readContainer} from '../../codecs/torch/read.js';
import type {View} from '../../codecs/torch/views.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import type {CheckpointBuilder} from './builder.js';

export type FileRequest = {path: string; rank?: number; sha256?: string};
export type TakenFile = StoredFile & {index: number; sha256?: string};

export function takeFile({fileTable}: CheckpointBuilder, {path, rank, sha256}: FileRequest): TakenFile {
	const file = describeFile(path);
	if (!file) {
		throw incomplete(path, 'is missing.');
	}

	return {...file, sha256, index: fileTable.files.push({...file, rank}) - 1};
}

export const wholeRegion = ({fileTable}: CheckpointBuilder, {index, size, sha256}: TakenFile): number => addRegion(fileTable, {
	file: index, offset: 0, length: size, kind: sha256 === undefined ? 'plain' : 'sha256', digest: sha256?.toLowerCase(),
});

export type StoredTensor = TensorHeader & {location: Location};

/** A file of the wrong length is recorded as a problem, and still described. */
export function takeSafetensors(builder: CheckpointBuilder, file: TakenFile): {tensors: StoredTensor[]; metadata: Record<string, unknown>} {
	const region = wholeRegion(builder, file);
	const {entries, metadata, size} = withByteSource(file, readSafetensors);
	builder.attempt(() => {
		requireLength(file, size, 'its header');
	}, builder.fileTable.files[file.index]!.rank);
	return {
		metadata,
		tensors: entries.map(({name, dtype, shape, offset}) => ({
			name, dtype, shape, location: {region, offset},
		})),
	};
}

/** The graph in a torch.save file. Its SHA-256, where known, stands in for the CRCs. */
export function takeArchive(builder: CheckpointBuilder, file: TakenFile): Value {
	const {fileTable} = builder;
	const whole = file.sha256 === undefined ? undefined : wholeRegion(builder, file);
	const {root, storages} = withByteSource(file, readArchive);
	for (const storage of storages) {
		storage.home = whole === undefined
			? {fileTable, region: addEntry(builder, file, storage), offset: 0}
			: {fileTable, region: whole, offset: storage.offset};
	}

	return root;
}

/** Checks a torch.save file's structure and takes its CRCs, without reading the pickle's meaning. */
export function takeContainer(builder: CheckpointBuilder, file: TakenFile): void {
	withByteSource(file, source => {
		if (isLegacyTorch(headOf(source))) {
			readArchive(source);
			return;
		}

		const {entries, hasChecksums} = readContainer(source);
		for (const entry of entries.values()) {
			addEntry(builder, file, {...entry, crc: hasChecksums ? entry.crc : undefined});
		}
	});
}

function addEntry({fileTable}: CheckpointBuilder, file: TakenFile, {offset, length, crc}: {offset: number; length: number; crc: number | undefined}): number {
	return addRegion(fileTable, {
		file: file.index, offset, length, kind: crc === undefined ? 'plain' : 'crc32', digest: crc,
	});
}

/** An empty storage may have no home, but then no piece needs one. */
export const locationOf = ({storage: {home}, offset, strides}: View): Location => ({region: home?.region ?? 0, offset: (home?.offset ?? 0) + offset, strides});

/** A tensor that lies in one place. */
export function wholeTensor({fileTable}: CheckpointBuilder, {name, dtype, shape, location}: StoredTensor): Tensor {
	const pieces = new PieceList({dtype, shape});
	pieces.add(wholeBox(shape), location);
	return {
		name, dtype, shape, fileTable, ...pieces.tables(),
	};
}

export const tensorOfView = (builder: CheckpointBuilder, name: string, view: View): Tensor => wholeTensor(builder, {
	name, dtype: view.dtype, shape: view.shape, location: locationOf(view),
});
