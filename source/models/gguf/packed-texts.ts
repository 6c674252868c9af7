import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';

/**
A long list of short texts. As strings in a Map, Gemma's tokens and merges would take some 70 MiB.
Its buffers are sized for the most that it may hold, and only the pages that are written take memory.
*/
export class PackedTexts {
	length = 0;
	private readonly bytes: Buffer;
	private readonly ends: Uint32Array;

	constructor(mostTexts: number, mostBytes: number) {
		this.bytes = Buffer.alloc(mostBytes);
		this.ends = new Uint32Array(mostTexts + 1);
	}

	push(text: string): void {
		const start = this.ends[this.length]!;
		this.ends[++this.length] = start + this.bytes.write(text, start);
	}

	at(index: number): string {
		return this.bytes.toString('utf8', this.ends[index], this.ends[index + 1]);
	}
}

/** Finds texts in a list, by a hash table that holds only their indices. */
export class TextIndex {
	private readonly slots: Int32Array;
	private readonly textAt: (index: number) => string;

	constructor(length: number, textAt: (index: number) => string) {
		this.slots = new Int32Array((2 * length) + 1).fill(-1);
		this.textAt = textAt;
	}

	/** Returns the index that the same text had before, if any. */
	add(index: number): number | undefined {
		const slot = this.slotOf(this.textAt(index));
		const earlier = this.slots[slot]!;
		this.slots[slot] = index;
		return earlier < 0 ? undefined : earlier;
	}

	find(text: string): number | undefined {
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
