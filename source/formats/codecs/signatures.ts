// Recognises a file's format by its first bytes.
import {Buffer} from 'node:buffer';
import {incomplete} from '../../core/errors.js';
import type {ByteSource} from '../../storage/byte-source.js';

const zip = Buffer.from('PK\u0003\u0004', 'latin1');
const lfsPointer = Buffer.from('version https://git-lfs');

// A legacy torch file begins by pickling a magic number. These are its bytes, after the protocol and any frame.
const legacyMagic = Buffer.from('8a0a6cfc9c46f9206aa85019', 'hex');
const legacyStart = Buffer.from([0x80, 2, ...legacyMagic]);

const startsWith = (head: Buffer, signature: Buffer): boolean => head.subarray(0, signature.length).equals(signature);

export const isZip = (head: Buffer): boolean => startsWith(head, zip);
export const isLegacyTorch = (head: Buffer): boolean => head[0] === 0x80 && head.subarray(0, 32).includes(legacyMagic);

/** Whether a header length below 4 GiB is followed by `{`. */
export const isSafetensors = (head: Buffer): boolean => head[8] === 0x7B && head.readUInt32LE(4) === 0;

/** Whether these bytes could be a torch file that was truncated in the middle of its signature. */
export const isCutSignature = (head: Buffer): boolean => startsWith(zip, head) || startsWith(legacyStart, head);

export const headOf = (source: ByteSource): Buffer => source.read(0, Math.min(64, source.size));

export function refuseLfsPointer(source: ByteSource): void {
	if (startsWith(headOf(source), lfsPointer)) {
		throw incomplete(source.path, 'is a Git LFS pointer, not the data. Run `git lfs pull`.');
	}
}
