// Every direct connection reads into this one buffer, in place of a new one of 64 KiB for each read.
import {Buffer} from 'node:buffer';
import type {Socket} from 'node:net';

const buffer = Buffer.allocUnsafeSlow(2 ** 19);

/** An option for sockets. The HTTP parser has copied out what it needs by the time that `emit` returns. */
export const onread = {
	buffer,
	callback(this: Socket, length: number): boolean {
		this.emit('data', buffer.subarray(0, length));
		return true;
	},
};

export const isInSocketBuffer = (chunk: Uint8Array): boolean => chunk.buffer === buffer.buffer;
