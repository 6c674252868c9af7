import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import {setImmediate, setTimeout} from 'node:timers/promises';
import zlib from 'node:zlib';
import {FileError} from '../checkpoint/errors.js';
import type {Control} from '../engine/control.js';
import {
	readFully, sync, withFile, writeFully,
} from '../storage/files.js';

export type Copy = {from: string; to: string; size: number};

const blockBytes = 4 * (2 ** 20);
// Dirty pages that pile up would stall the trainer's own save.
const flushBytes = 256 * (2 ** 20);

/** Shares the blocks, where the filesystem can. False where it cannot. */
export function reflink({from, to}: Copy): boolean {
	try {
		fs.copyFileSync(from, to, fs.constants.COPYFILE_FICLONE_FORCE);
		return true;
	} catch {
		return false;
	}
}

/** Copies each file and reads it back. Files are open for one block at a time, so none is while the work is paused. */
export async function checkedCopies(copies: Copy[], control: Control): Promise<void> {
	const buffer = Buffer.allocUnsafe(blockBytes);
	const afterBlock = createPacer(2 * copies.reduce((sum, {size}) => sum + size, 0), control);
	const checksumOf = async (file: string, size: number, use?: (block: Uint8Array, position: number) => Promise<void>): Promise<number> => {
		let checksum = 0;
		const step = Math.min(blockBytes, Math.ceil((control.maxRate ?? Infinity) / 4));
		/* eslint-disable no-await-in-loop -- One buffer serves every block. */
		for (let position = 0; position < size; position += step) {
			const block = buffer.subarray(0, Math.min(step, size - position));
			withFile(file, 'r', descriptor => {
				readFully(descriptor, file, block, position);
			});
			checksum = zlib.crc32(block, checksum);
			await use?.(block, position);
			await afterBlock(block.length);
		}

		return checksum;
	};

	for (const {from, to, size} of copies) {
		withFile(to, 'w', () => undefined);
		const written = await checksumOf(from, size, async (block, position) => {
			withFile(to, 'r+', descriptor => {
				writeFully(descriptor, to, block, position);
			});
			if (position % flushBytes > (position + block.length) % flushBytes) {
				await sync(to);
			}
		});
		await sync(to);
		if (await checksumOf(to, size) !== written) {
			throw new FileError('EIO', `The copy of ${from} does not read back as it was written.`);
		}
	}
	/* eslint-enable no-await-in-loop */
}

function createPacer(total: number, {signal, maxRate = Infinity, isPaused, onProgress}: Control): (bytes: number) => Promise<void> {
	let done = 0;
	let dueAt = performance.now();
	let reportedAt = 0;
	return async bytes => {
		done += bytes;
		if (performance.now() - reportedAt > 100) {
			reportedAt = performance.now();
			onProgress?.({phase: 'pin', done, total});
		}

		dueAt = Math.max(dueAt + (bytes / maxRate * 1000), performance.now());
		await setImmediate();
		while (!signal?.aborted && (performance.now() < dueAt || isPaused?.())) {
			// eslint-disable-next-line no-await-in-loop
			await setTimeout(20);
		}

		signal?.throwIfAborted();
	};
}
