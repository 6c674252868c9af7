import {Buffer} from 'node:buffer';
import {DamageError, corrupt} from '../checkpoint/errors.js';
import type {StoredFile} from '../checkpoint/file-table.js';
import {readFully, requireUnchanged, withFile} from './files.js';

/** A file, or a range of one, from which a codec reads its metadata. */
export type ByteSource = {
	path: string;
	size: number;
	read: (offset: number, length: number) => Buffer;
};

const blockBytes = 2048;

/** Headers come in many small reads near the two ends of a container, so the last two blocks are kept. */
export function createByteSource(path: string, size: number, fill: (target: Buffer, offset: number) => void): ByteSource {
	let blocks: Array<{offset: number; data: Buffer}> = [];
	return {
		path,
		size,
		read(offset, length) {
			if (!(offset >= 0 && length >= 0 && offset + length <= size)) {
				throw corrupt(path, 'has metadata that points past its end.');
			}

			let block = blocks.find(kept => kept.offset <= offset && offset + length <= kept.offset + kept.data.length);
			if (!block) {
				block = {offset, data: Buffer.allocUnsafe(Math.max(length, Math.min(blockBytes, size - offset)))};
				fill(block.data, offset);
				blocks = [block, ...blocks.slice(0, 1)];
			}

			return block.data.subarray(offset - block.offset, offset - block.offset + length);
		},
	};
}

/** The file is open only during `use`. */
export function withByteSource<Result>({path, size, stamp}: Pick<StoredFile, 'path' | 'size'> & {stamp?: string}, use: (source: ByteSource) => Result, start = 0): Result {
	try {
		return withFile(path, 'r', descriptor => use(createByteSource(path, size, (target, offset) => {
			readFully(descriptor, path, target, start + offset);
		})));
	} catch (error) {
		// Half of an old header and half of a new one are not damage.
		if (stamp !== undefined && error instanceof DamageError && error.problem.status === 'corrupt') {
			requireUnchanged([{path, size, version: stamp}]);
		}

		throw error;
	}
}

/** Up to `length` bytes from the start of a file. */
export const readHead = (file: Pick<StoredFile, 'path' | 'size'>, length: number): Buffer => withByteSource(file, source => source.read(0, Math.min(length, file.size)));
