import type {Buffer} from 'node:buffer';
import {corrupt, incomplete} from '../../../core/errors.js';
import {op} from './opcodes.js';

/** A lookup table from opcode to size, which is 0 for the opcodes that are not listed. */
const table = (sizes: Record<number, number[]>): Uint8Array => {
	const result = new Uint8Array(256);
	for (const [size, codes] of Object.entries(sizes)) {
		for (const code of codes) {
			result[code] = Number(size);
		}
	}

	return result;
};

// An opcode's operand has a fixed size, or is preceded by its length, or is a number of lines of text.
const fixedBytes = table({
	1: [op.PROTO, op.BININT1, op.BINGET, op.BINPUT, op.EXT1],
	2: [op.BININT2, op.EXT2],
	4: [op.BININT, op.LONG_BINGET, op.LONG_BINPUT, op.EXT4],
	8: [op.BINFLOAT, op.FRAME],
});
const lengthBytes = table({
	1: [op.LONG1, op.SHORT_BINSTRING, op.SHORT_BINBYTES, op.SHORT_BINUNICODE],
	4: [op.LONG4, op.BINSTRING, op.BINBYTES, op.BINUNICODE],
	8: [op.BINUNICODE8, op.BINBYTES8, op.BYTEARRAY8],
});
const lines = table({
	1: [op.INT, op.LONG, op.FLOAT, op.STRING, op.UNICODE, op.GET, op.PUT, op.PERSID],
	2: [op.GLOBAL, op.INST],
});
const isKnown = table({1: Object.values(op)});

/** Steps through a pickle's instructions. After `next`, the operand lies from `start` to `end`. */
export class PickleScanner {
	readonly data: Buffer;
	readonly path: string;
	start = 0;
	end: number;

	constructor(data: Buffer, path: string, position: number) {
		this.data = data;
		this.path = path;
		this.end = position;
	}

	next(): number {
		const {data} = this;
		const code = data[this.end] ?? this.cutShort();
		if (!isKnown[code]) {
			this.fail(`byte 0x${code.toString(16)} is no opcode`);
		}

		const prefixBytes = lengthBytes[code]!;
		const prefixStart = this.end + 1;
		this.start = prefixStart + prefixBytes;
		this.end = this.start + fixedBytes[code]!;
		if (prefixBytes > 0 && this.start <= data.length) {
			this.end += prefixBytes === 8
				? Number(data.readBigUInt64LE(prefixStart))
				: data.readUIntLE(prefixStart, prefixBytes);
		}

		for (let line = 0; line < lines[code]!; line++) {
			const newline = data.indexOf(0x0A, this.end);
			this.end = newline === -1 ? this.cutShort() : newline + 1;
		}

		return this.end > data.length ? this.cutShort() : code;
	}

	unsigned(): number {
		const length = this.end - this.start;
		return length === 1 ? this.data[this.start]! : this.data.readUIntLE(this.start, length);
	}

	bytes(): Buffer {
		return this.data.subarray(this.start, this.end);
	}

	/** A text operand, without its last newline. */
	line(encoding: 'latin1' | 'utf8' = 'latin1'): string {
		return this.data.toString(encoding, this.start, this.end - 1);
	}

	fail(reason: string): never {
		throw corrupt(this.path, `holds a pickle that cannot be read: ${reason} (near byte ${this.end} of it).`);
	}

	private cutShort(): never {
		throw incomplete(this.path, 'ends in the middle of a pickle. The save was cut short.');
	}
}

/** The memo indices that a pickle reads back. Python memoises nearly every object, but refers to few of them again. */
export function fetchedEntries(scanner: PickleScanner): Set<number> {
	const fetched = new Set<number>();
	for (let code = scanner.next(); code !== op.STOP; code = scanner.next()) {
		if (code === op.BINGET || code === op.LONG_BINGET) {
			fetched.add(scanner.unsigned());
		} else if (code === op.GET) {
			fetched.add(Number(scanner.line()));
		}
	}

	return fetched;
}
