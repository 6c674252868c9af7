// TensorBoard's event files. A record is a length (u64), its checksum (u32), an Event message, and its checksum.

import crc32c from 'crc-32/crc32c.js';
import {PbfReader} from 'pbf';
import type {LogCursor, LogFormat, LogSink} from './log-format.js';

const headerBytes = 12;
const footerBytes = 4;
/** A larger record holds an image or a graph, and is not read. */
const largestRecord = 64 * 1024;
/** The default `flush_secs`. Only the writers of torch and TensorBoard, which name themselves, write at once. */
const flushMilliseconds = 120_000;

const eventField = {wallTime: 1, step: 2, summary: 5, sessionLog: 7, sourceMetadata: 10};
const valueField = {tag: 1, simpleValue: 2, tensor: 8};
const tensorField = {dtype: 1, content: 4, floats: 5, doubles: 6};
const bytesByDtype: Record<number, number> = {1: 4, 2: 8};
const sessionStart = 1;

const memory = new ArrayBuffer(4 * largestRecord);
const window = new Uint8Array(memory);
const view = new DataView(memory);
const reader = new PbfReader(window);

const uint32At = (at: number): number => view.getUint32(at, true);

export const readEventFile: LogFormat = (file, size, cursor, sink) => {
	cursor.flushDelay ??= flushMilliseconds;
	for (let advance = 1; advance > 0 && cursor.offset + headerBytes <= size; cursor.offset += advance) {
		const remaining = size - cursor.offset;
		const filled = Math.min(window.length, remaining);
		file.read(window.subarray(0, filled), cursor.offset);
		advance = readWindow(filled, remaining, cursor, sink);
	}
};

/** Returns how many bytes it has dealt with. */
function readWindow(filled: number, remaining: number, cursor: LogCursor, sink: LogSink): number {
	let at = 0;
	while (at + headerBytes <= filled) {
		if (!isHeaderAt(at)) {
			// Nothing says where the next record begins, so the file ends here.
			// eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing -- `false` may turn true.
			cursor.isDamaged ||= hasHeaderAfter(at, filled) || (cursor.offset + at === 0 && uint32At(8) !== 0);
			break;
		}

		const length = uint32At(at) + (uint32At(at + 4) * (2 ** 32));
		const end = at + headerBytes + length;
		if (end + footerBytes > (length > largestRecord ? remaining : filled)) {
			break;
		}

		if (length <= largestRecord && !readRecord(at + headerBytes, end, cursor, sink)) {
			// On a network filesystem, the last record may only be slow to arrive.
			if (!hasHeaderAfter(end, filled)) {
				break;
			}

			cursor.isDamaged = true;
		}

		at = end + footerBytes;
	}

	return at;
}

/** The masked CRC-32C of a part of the window. */
function checksumOf(start: number, end: number): number {
	const crc = crc32c.buf(new Uint8Array(memory, start, end - start));
	return (((crc >>> 15) | (crc << 17)) + 0xA2_82_EA_D8) >>> 0;
}

/** The checksums of the short lengths that have been seen. Millions of records share a few. */
const lengthChecksums = new Uint32Array(1024);

function isHeaderAt(at: number): boolean {
	const length = uint32At(at);
	if (length >= lengthChecksums.length || uint32At(at + 4) !== 0) {
		return checksumOf(at, at + 8) === uint32At(at + 8);
	}

	lengthChecksums[length] ||= checksumOf(at, at + 8);
	return lengthChecksums[length] === uint32At(at + 8);
}

function hasHeaderAfter(start: number, filled: number): boolean {
	for (let at = start + 1; at + headerBytes <= filled; at++) {
		if (uint32At(at + 4) === 0 && uint32At(at) > 0 && isHeaderAt(at)) {
			return true;
		}
	}

	return false;
}

/** Returns whether it was sound. */
function readRecord(start: number, end: number, cursor: LogCursor, sink: LogSink): boolean {
	if (checksumOf(start, end) !== uint32At(end)) {
		return false;
	}

	try {
		reader.pos = start;
		readEvent(end, cursor, sink);
		return true;
	} catch {
		return false;
	}
}

/** Where the message that begins here ends. The reader checks no bounds, so it is held to the enclosing message. */
const endOfMessage = (outerEnd: number): number => Math.min(reader.readVarint() + reader.pos, outerEnd);

function readEvent(end: number, cursor: LogCursor, sink: LogSink): void {
	let step = 0;
	let time: number | undefined;
	for (let field = reader.nextField(end); field; field = reader.nextField(end)) {
		switch (field) {
			case eventField.wallTime: {
				time = reader.readDouble() * 1000;
				break;
			}

			case eventField.step: {
				step = reader.readVarint(true);
				break;
			}

			case eventField.summary: {
				const summaryEnd = endOfMessage(end);
				while (reader.nextField(summaryEnd) === 1) {
					readValue(endOfMessage(summaryEnd), {step, time}, cursor, sink);
				}

				break;
			}

			case eventField.sessionLog: {
				if (reader.nextField(endOfMessage(end)) === 1 && reader.readVarint() === sessionStart) {
					sink.purge(step);
				}

				return;
			}

			case eventField.sourceMetadata: {
				const writer = reader.nextField(endOfMessage(end)) === 1 ? reader.readString() : '';
				cursor.flushDelay = writer.startsWith('tensorboard.') ? 0 : flushMilliseconds;
				return;
			}

			default:
		}
	}
}

function readValue(end: number, event: {step: number; time: number | undefined}, cursor: LogCursor, sink: LogSink) {
	let tag = '';
	let value: number | undefined;
	for (let field = reader.nextField(end); field; field = reader.nextField(end)) {
		switch (field) {
			case valueField.tag: {
				tag = readTag(end);
				break;
			}

			case valueField.simpleValue: {
				value = reader.readFloat();
				break;
			}

			case valueField.tensor: {
				value = readScalarTensor(endOfMessage(end));
				break;
			}

			default:
		}
	}

	if (value === undefined) {
		// eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing -- `false` may turn true.
		cursor.hasHyperparameters ||= tag.startsWith('_hparams_/');
	} else {
		sink.scalar(tag, event.step, value, event.time);
	}
}

/** Decoding a tag takes longer than all the rest of a record, so the last one with each hash is kept. */
const slotBits = 12;
const knownTags = Array.from<{bytes: Uint8Array; text: string} | undefined>({length: 2 ** slotBits});

function readTag(outerEnd: number): string {
	const end = endOfMessage(outerEnd);
	const start = reader.pos;
	reader.pos = end;
	let hash = end - start;
	for (let at = end - 4; at >= start; at -= 4) {
		hash = Math.imul(hash ^ view.getInt32(at, true), 0x9E_37_79_B1);
	}

	const slot = hash >>> (32 - slotBits);
	const known = knownTags[slot];
	if (known?.bytes.length === end - start && isAt(known.bytes, start)) {
		return known.text;
	}

	const bytes = window.slice(start, end);
	knownTags[slot] = {bytes, text: new TextDecoder().decode(bytes)};
	return knownTags[slot].text;
}

function isAt(bytes: Uint8Array, start: number): boolean {
	let index = 0;
	while (index < bytes.length && bytes[index] === window[start + index]) {
		index++;
	}

	return index === bytes.length;
}

/** Undefined unless it holds exactly one float or double. */
function readScalarTensor(end: number): number | undefined {
	let width: number | undefined;
	let value: number | undefined;
	for (let field = reader.nextField(end); field; field = reader.nextField(end)) {
		if (field === tensorField.dtype) {
			width = bytesByDtype[reader.readVarint()];
		} else if (field >= tensorField.content && field <= tensorField.doubles && width !== undefined) {
			const valuesEnd = endOfMessage(end);
			if (valuesEnd - reader.pos === width) {
				value = width === 4 ? reader.readFloat() : reader.readDouble();
			}

			reader.pos = valuesEnd;
		}
	}

	return value;
}
