import {Buffer} from 'node:buffer';
import {DamageError, corrupt} from '../core/errors.js';
import type {StoredFile} from '../core/file-table.js';
import {capabilitiesOf} from './back-ends.js';
import {expectReads, requireUnchanged} from './files.js';
import {withOpenFile} from './open-file.js';

/** A file, or a range of one, from which a codec reads its metadata. */
export type ByteSource = {
	path: string;
	size: number;
	read: (offset: number, length: number) => Buffer;
	/** Announces small reads at these offsets, in this order, so that a bucket is asked for many at once. */
	expect?: (offsets: number[]) => void;
};

/** With a `version`, damage in a file that has changed since is reported as a change. */
type SourceFile = Pick<StoredFile, 'path' | 'size'> & {version?: string};

type Fill = (target: Buffer, offset: number) => void;

const blockBytes = 2048;

/** Headers come in many small reads near the two ends of a container, so the last two blocks are kept. */
export function createByteSource(path: string, size: number, fill: Fill): ByteSource {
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

/** The file is open only during `use`. The source covers `size` bytes from `start`. */
export function withByteSource<Result>(file: SourceFile, use: (source: ByteSource) => Result, start = 0): Result {
	const {path, size, version} = file;
	const expect = (offsets: number[]): void => {
		const reads = offsets.map((offset, index) => ({offset: start + offset, from: index, until: index + 1}));
		expectReads(reads.map(read => ({...read, path, length: blockBytes})));
	};

	try {
		return withOpenFile(path, 'read', opened => {
			const source = createByteSource(path, size, (target, offset) => {
				opened.read(target, start + offset);
			});
			return use(capabilitiesOf(path).isRemote ? {...source, expect} : source);
		});
	} catch (error) {
		// Half of an old header and half of a new one are not damage.
		if (version !== undefined && error instanceof DamageError && error.problem.status === 'corrupt') {
			requireUnchanged([{path, size, version}]);
		}

		throw error;
	}
}

/** Up to `length` bytes from the start of a file. */
export function readHead(file: SourceFile, length: number): Buffer {
	return withByteSource(file, source => source.read(0, Math.min(length, file.size)));
}
