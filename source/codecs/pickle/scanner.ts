import type {Buffer} from 'node:buffer';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {op} from './opcodes.js';

const table = (sizes: Record<number, number[]>): Uint8Array => {
	const result = new Uint8Array(256);
	for (const [size, codes] of Object.entries(sizes)) {
		for (const code of codes) {
			result[code] = Number(size);
		}
	}

	return result;
};

// An operand has a fixed size, or follows its own length, or is so many lines.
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
export class Scanner {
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

		const prefix = lengthBytes[code]!;
		this.start = this.end + 1 + prefix;
		this.end = this.start + fixedBytes[code]!;
		if (prefix > 0 && this.start <= data.length) {
			this.end += prefix === 8 ? Number(data.readBigUInt64LE(this.start - 8)) : data.readUIntLE(this.start - prefix, prefix);
		}

		for (let line = 0; line < lines[code]!; line++) {
			this.end = (data.indexOf(0x0A, this.end) + 1) || this.cutShort();
		}

		return this.end > data.length ? this.cutShort() : code;
	}

	unsigned(): number {
		return this.end - this.start === 1 ? this.data[this.start]! : this.data.readUIntLE(this.start, this.end - this.start);
	}

	bytes(): Buffer {
		return this.data.subarray(this.start, this.end);
	}

	/** A text operand, less its last newline. */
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

/** The memo entries that are ever fetched. Python memoises nearly everything, and keeping all that would defeat folding. */
export function fetchedEntries(scanner: Scanner): Set<number> {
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
