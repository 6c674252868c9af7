// A large vocabulary in little memory. As strings in a Map, Gemma's tokens and merges would take some 70 MiB.
// eslint-disable-next-line @typescript-eslint/triple-slash-reference -- Node 20 has resizable buffers.
/// <reference lib="es2024.arraybuffer" />
import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';

const growthBytes = 2 ** 16;

/** Lends buffers that grow in place, and frees them at once. The garbage collector would keep them for long. */
export class Scratch {
	private readonly buffers: ArrayBuffer[] = [];

	buffer(bytes: number, mostBytes = bytes): ArrayBuffer {
		this.buffers.push(new ArrayBuffer(bytes, {maxByteLength: mostBytes}));
		return this.buffers.at(-1)!;
	}

	/** Each is -1. */
	indices(length: number): Int32Array {
		return new Int32Array(this.buffer(4 * length), 0, length).fill(-1);
	}

	free(): void {
		for (const buffer of this.buffers) {
			buffer.resize(0);
		}
	}
}

/** The same memory with room for `length` bytes, or as many as it may have. */
function grown(bytes: Buffer<ArrayBuffer>, length: number): Buffer<ArrayBuffer> {
	if (length <= bytes.length) {
		return bytes;
	}

	bytes.buffer.resize(Math.min(length + growthBytes, bytes.buffer.maxByteLength));
	return Buffer.from(bytes.buffer, 0, bytes.buffer.byteLength);
}

/** A long list of short texts. */
export class PackedTexts {
	length = 0;
	private texts: Buffer<ArrayBuffer>;
	private ends: Buffer<ArrayBuffer>;

	/** They come from a file of `fileBytes`, in which each takes more room than it does here. */
	constructor(scratch: Scratch, fileBytes: number) {
		this.texts = Buffer.from(scratch.buffer(0, fileBytes), 0, 0);
		this.ends = Buffer.from(scratch.buffer(0, fileBytes), 0, 0);
	}

	push(text: string): void {
		const start = this.startOf(this.length);
		this.texts = grown(this.texts, start + (3 * text.length));
		this.ends = grown(this.ends, 4 * (this.length + 1));
		this.ends.writeUInt32LE(start + this.texts.write(text, start), 4 * this.length++);
	}

	at(index: number): string {
		return this.texts.toString('utf8', this.startOf(index), this.startOf(index + 1));
	}

	private startOf(index: number): number {
		return index === 0 ? 0 : this.ends.readUInt32LE(4 * (index - 1));
	}
}

/** Finds texts in a list, by a hash table that holds only their indices. */
export class TextIndex {
	private readonly slots: Int32Array;
	private readonly textAt: (index: number) => string;

	constructor(scratch: Scratch, length: number, textAt: (index: number) => string) {
		this.slots = scratch.indices((2 * length) + 1);
		this.textAt = textAt;
	}

	/** Returns the index that the same text had before, if any. */
	add(index: number): number | undefined {
		const slot = this.slotOf(this.textAt(index));
		const earlier = this.slots[slot]!;
		this.slots[slot] = index;
		return earlier < 0 ? undefined : earlier;
	}

	indexOf(text: string): number | undefined {
		const index = this.slots[this.slotOf(text)]!;
		return index < 0 ? undefined : index;
	}

	private slotOf(text: string): number {
		let slot = crc32(text) % this.slots.length;
		while (this.slots[slot]! >= 0 && this.textAt(this.slots[slot]!) !== text) {
			slot = (slot + 1) % this.slots.length;
		}

		return slot;
	}
}
