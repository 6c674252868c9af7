import type {ByteSource} from '../../../storage/byte-source.js';
import type {ArchiveContents} from '../../../engine/worker/reader.js';
import {readArchive} from './read.js';
import {viewOf} from './views.js';

/** Opens a torch archive that is only a byte range of a file, as each DCP chunk is. */
export function openChunk(source: ByteSource): ArchiveContents {
	const {root, storages, hasChecksums} = readArchive(source);
	const checks = hasChecksums ? storages.map(({offset, length, crc}) => ({offset, length, digest: crc!})) : undefined;
	const view = viewOf(root, source.path, 'its tensor');
	if (!view) {
		return {checks};
	}

	const {dtype, shape, strides, storage, offset} = view;
	return {checks, tensor: {dtype, shape, strides, offset: storage.offset + offset}};
}
