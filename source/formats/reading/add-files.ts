// Takes files into a checkpoint's file table, together with the checksums that cover their bytes.
import {wholeBox} from '../../core/box.js';
import {incomplete} from '../../core/errors.js';
import {type StoredFile, addRegion} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type Location, PieceList} from '../../core/pieces.js';
import type {Value} from '../codecs/pickle/values.js';
import {type TensorHeader, readSafetensors, requireLength} from '../codecs/safetensors.js';
import {headOf, isLegacyTorch, refuseLfsPointer} from '../codecs/signatures.js';
import {readArchive, readContainer} from '../codecs/torch/read.js';
import type {StorageView} from '../codecs/torch/views.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {listSome} from '../../core/text.js';
import type {CheckpointBuilder} from './builder.js';

/** `sha256` is the hash that an index or manifest gives for the file. */
export type FileRequest = {path: string; rank?: number; sha256?: string};

/** A file in the file table, and its index there. */
export type TakenFile = StoredFile & {index: number; sha256?: string};

export function takeFile({fileTable}: CheckpointBuilder, {path, rank, sha256}: FileRequest): TakenFile {
	const file = describeFile(path);
	if (!file) {
		throw incomplete(path, 'is missing.');
	}

	fileTable.files.push({...file, rank});
	return {...file, rank, sha256, index: fileTable.files.length - 1};
}

/** Throws unless a file has the length that `statedBy`, such as a manifest, gives for it. */
export function requireStatedLength(file: TakenFile, length: number, statedBy: string): void {
	if (file.size !== length) {
		withByteSource(file, refuseLfsPointer);
		requireLength(file, length, statedBy);
	}
}

/** Adds a region that is the whole file, with its SHA-256 if that is known. */
export function wholeRegion({fileTable}: CheckpointBuilder, {index, size, sha256}: TakenFile): number {
	const kind = sha256 === undefined ? 'plain' : 'sha256';
	return addRegion(fileTable, {file: index, offset: 0, length: size, kind, digest: sha256?.toLowerCase()});
}

export type StoredTensor = TensorHeader & {location: Location};

export type SafetensorsContents = {
	tensors: StoredTensor[];
	/** The names of tensors that cannot be converted. The builder has been told of them. */
	unsupported: string[];
	metadata: Record<string, unknown>;
};

/** Reads a safetensors header. A file of the wrong length is recorded as a problem, and still described. */
export function takeSafetensors(builder: CheckpointBuilder, file: TakenFile): SafetensorsContents {
	const region = wholeRegion(builder, file);
	const {entries, unsupported, metadata, size} = withByteSource(file, readSafetensors);
	builder.attempt(() => {
		requireLength(file, size, 'its header');
	}, file.rank);

	if (unsupported.length > 0) {
		builder.unconvertible ??= `it holds 4- or 6-bit floats that torch has no dtype for (${listSome(unsupported)})`;
	}

	const tensors = entries.map(({name, dtype, shape, offset}) => ({name, dtype, shape, location: {region, offset}}));
	return {tensors, unsupported, metadata};
}

/** Unpickles a torch.save file. If the file's SHA-256 is known, that is checked in place of its CRCs. */
export function takeArchive(builder: CheckpointBuilder, file: TakenFile): Value {
	const {fileTable} = builder;
	const hashedRegion = file.sha256 === undefined ? undefined : wholeRegion(builder, file);
	const {root, storages} = withByteSource(file, readArchive);
	for (const storage of storages) {
		storage.location = hashedRegion === undefined
			? {fileTable, region: crcRegion(builder, file, storage), offset: 0}
			: {fileTable, region: hashedRegion, offset: storage.offset};
	}

	return root;
}

/** For a torch.save file whose contents are not needed: checks its structure, and adds its CRCs to the file table. */
export function takeContainer(builder: CheckpointBuilder, file: TakenFile): void {
	withByteSource(file, source => {
		if (isLegacyTorch(headOf(source))) {
			readArchive(source);
			return;
		}

		const {entries, hasChecksums} = readContainer(source);
		for (const entry of entries.values()) {
			crcRegion(builder, file, {...entry, crc: hasChecksums ? entry.crc : undefined});
		}
	});
}

type CheckedRange = {offset: number; length: number; crc: number | undefined};

/** Adds a region for a byte range of a file, with its CRC if it has one. */
export function crcRegion({fileTable}: CheckpointBuilder, file: TakenFile, range: CheckedRange): number {
	const {offset, length, crc} = range;
	const kind = crc === undefined ? 'plain' : 'crc32';
	return addRegion(fileTable, {file: file.index, offset, length, kind, digest: crc});
}

/** An empty storage may have no location. Its tensors have no elements, so the region given for them is never read. */
export function locationOf({storage: {location}, offset, strides}: StorageView): Location {
	return {region: location?.region ?? 0, offset: (location?.offset ?? 0) + offset, strides};
}

/** A tensor that is stored in one piece. */
export function wholeTensor({fileTable}: CheckpointBuilder, {name, dtype, shape, location}: StoredTensor): Tensor {
	const pieces = new PieceList({dtype, shape});
	pieces.add(wholeBox(shape), location);
	return {name, dtype, shape, fileTable, pieces: pieces.tables().pieces};
}

export function tensorOfView(builder: CheckpointBuilder, name: string, view: StorageView): Tensor {
	return wholeTensor(builder, {name, dtype: view.dtype, shape: view.shape, location: locationOf(view)});
}
