// Writes event files as SummaryWriter does. formats.test.js holds the reader to the real writers' files.
import {Buffer} from 'node:buffer';
import fs from 'node:fs';
import path from 'node:path';
import crc32c from 'crc-32/crc32c.js';
import {PbfWriter} from 'pbf';

function checksumOf(bytes) {
	const crc = crc32c.buf(bytes);
	return (((crc >>> 15) | (crc << 17)) + 0xA2_82_EA_D8) >>> 0;
}

function record(seconds, writeFields) {
	const writer = new PbfWriter();
	writer.writeDoubleField(1, seconds);
	writeFields(writer);
	const payload = writer.finish();
	const bytes = Buffer.alloc(payload.length + 16);
	bytes.writeUInt32LE(payload.length);
	bytes.writeUInt32LE(checksumOf(bytes.subarray(0, 8)), 8);
	bytes.set(payload, 12);
	bytes.writeUInt32LE(checksumOf(payload), 12 + payload.length);
	return bytes;
}

function writeSummary(writer, tag, value) {
	writer.writeMessage(5, () => writer.writeMessage(1, () => {
		writer.writeStringField(1, tag);
		writer.writeFloatField(2, value);
	}));
}

/** A row is `{step, time, TAG: value…}`, with the time in seconds. */
export function eventsOf(rows) {
	return Buffer.concat(rows.flatMap(({step, time = Date.now() / 1000, ...values}) =>
		Object.entries(values).map(([tag, value]) => record(time, writer => {
			writer.writeVarintField(2, step);
			writeSummary(writer, tag, value);
		}))));
}

/** Appends to the event file that was begun at `start`, and returns its path. */
export function logEvents(folder, rows, start = 1) {
	const file = path.join(folder, `events.out.tfevents.${start}.node`);
	if (!fs.existsSync(file)) {
		fs.mkdirSync(folder, {recursive: true});
		const name = 'tensorboard.summary.writer.event_file_writer';
		const header = record(start, writer => writer.writeMessage(10, () => writer.writeStringField(1, name)));
		fs.writeFileSync(file, header);
	}

	fs.appendFileSync(file, eventsOf(rows));
	return file;
}

/** The rows that `valuesAt` gives for the steps from `first` to `last`. */
export function rowsOf(first, last, valuesAt) {
	return Array.from({length: last - first + 1}, (_, index) => ({step: first + index, ...valuesAt(first + index)}));
}
