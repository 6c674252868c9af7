import {Buffer} from 'node:buffer';
import {createHash} from 'node:crypto';
import {FileError} from '../../core/errors.js';
import type {Handle} from '../storage.js';
import {call} from './bridge.js';
import type {PartBuffer} from './messages.js';

type Progress = {written: number; buffer?: PartBuffer};

/** The staged files that this thread has begun. A worker closes and reopens its files between batches. */
const unfinished = new Map<string, Progress>();

function requireForward(url: string, position: number, written: number): void {
	if (position !== written) {
		throw new FileError('ESPIPE', `${url} is in a bucket, so it must be written from its start to its end.`);
	}
}

function writeOnly(url: string, handle: Omit<Handle, 'read'>): Handle {
	return {
		...handle,
		read() {
			throw new FileError('EBADF', `${url} is open for writing only.`);
		},
	};
}

/** Fills one part at a time in shared memory, from which the bucket thread sends it, and sends it again if need be. */
export function stagedHandle(url: string, {size, partSize}: {size: number; partSize: number}): Handle {
	const write = (data: Uint8Array, position: number): number => {
		const progress = unfinished.get(url) ?? {written: 0};
		requireForward(url, position, progress.written);
		const filled = position % partSize;
		const partLength = Math.min(partSize, size - (position - filled));
		const taken = data.subarray(0, partLength - filled);
		if (taken.length === 0) {
			return 0;
		}

		progress.buffer ??= call('takePartBuffer', url);
		const part = new Uint8Array(progress.buffer.memory, 0, partLength);
		part.set(taken, filled);
		progress.written += taken.length;
		unfinished.set(url, progress);
		if (filled + taken.length === partLength) {
			call('sendPart', url, {
				bufferIndex: progress.buffer.index,
				number: Math.floor(position / partSize) + 1,
				length: partLength,
				md5: createHash('md5').update(part).digest('base64'),
			});
			progress.buffer = undefined;
		}

		if (progress.written === size) {
			unfinished.delete(url);
		}

		return taken.length;
	};

	return writeOnly(url, {write, close: () => undefined});
}

/** For a small file outside any transaction, such as a record. It is sent whole when it is closed. */
export function smallObjectHandle(url: string, mustBeNew: boolean): Handle {
	let content = Buffer.alloc(0);
	return writeOnly(url, {
		write(data, position) {
			requireForward(url, position, content.length);
			content = Buffer.concat([content, data]);
			return data.length;
		},
		close() {
			call('writeObject', url, content, mustBeNew);
		},
	});
}
