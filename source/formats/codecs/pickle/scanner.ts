import {Buffer} from 'node:buffer';
import {corrupt, incomplete} from '../../../core/errors.js';
import type {ByteSource} from '../../../storage/byte-source.js';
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

const windowBytes = 4 * (2 ** 20);

/** Steps through a pickle's instructions. After `next`, the operand lies in `data` from `start` to `end`. */
export class PickleScanner {
	/** The whole pickle, or a window on it if it comes from a source. */
	data: Buffer;
	readonly path: string;
	start = 0;
	end: number;
	private readonly source: ByteSource | undefined;
	private windowStart = 0;

	constructor(input: Buffer | ByteSource, path: string, position: number) {
		[this.data, this.source] = 'read' in input ? [Buffer.alloc(0), input] : [input, undefined];
		this.path = path;
		this.end = position;
	}

	/** Where the next instruction begins in the input. */
	get position(): number {
		return this.windowStart + this.end;
	}

	get holdsAll(): boolean {
		return !this.source || this.data.length === this.source.size;
	}

	next(): number {
		const {data, end: at} = this;
		const code = data[at];
		if (code === undefined) {
			return this.readOn(at);
		}

		if (!isKnown[code]) {
			this.fail(`byte 0x${code.toString(16)} is no opcode`);
		}

		const prefixBytes = lengthBytes[code]!;
		this.start = at + 1 + prefixBytes;
		this.end = this.start + fixedBytes[code]!;
		if (prefixBytes > 0 && this.start <= data.length) {
			this.end += prefixBytes === 8 ? Number(data.readBigUInt64LE(at + 1)) : data.readUIntLE(at + 1, prefixBytes);
		}

		for (let line = 0; line < lines[code]!; line++) {
			const newline = data.indexOf(0x0A, this.end);
			this.end = (newline === -1 ? data.length : newline) + 1;
		}

		return this.end > data.length ? this.readOn(at) : code;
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
		throw corrupt(this.path, `holds a pickle that cannot be read: ${reason} (near byte ${this.position} of it).`);
	}

	/** Moves the window to the instruction at `at`, which goes on past its end, and reads that again. */
	private readOn(at: number): number {
		const {source, data} = this;
		if (!source || this.windowStart + data.length === source.size) {
			throw incomplete(this.path, 'ends in the middle of a pickle. The save was cut short.');
		}

		this.windowStart += at;
		this.end = 0;
		const length = Math.max(windowBytes, 2 * (data.length - at));
		this.data = source.read(this.windowStart, Math.min(length, source.size - this.windowStart));
		return this.next();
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
