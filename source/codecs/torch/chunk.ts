import type {ByteSource} from '../../storage/byte-source.js';
import type {ArchiveContents} from '../../engine/worker/reader.js';
import {readArchive} from './read.js';
import {viewOf} from './views.js';

/** Opens a torch archive that lies within a file, as each DCP chunk does. */
export function openChunk(source: ByteSource): ArchiveContents {
	const {root, storages, hasChecksums} = readArchive(source);
	const view = viewOf(root, source.path, 'its tensor');
	return {
		checks: hasChecksums ? storages.map(({offset, length, crc}) => ({offset, length, digest: crc!})) : undefined,
		tensor: view && {
			dtype: view.dtype, shape: view.shape, strides: view.strides, offset: view.storage.offset + view.offset,
		},
	};
}
