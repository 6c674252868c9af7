import {Buffer} from 'node:buffer';
import crc32c from 'crc-32/crc32c.js';
import {PbfWriter} from 'pbf';
import {makeDirectory, writeFile} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {withOpenFile} from '../../storage/open-file.js';

/** Writes scalars into a TensorBoard event file, as torch's `SummaryWriter` does. Times are in milliseconds. */
export class EventWriter {
	private readonly path: string;
	private size = 0;

	constructor(directory: string, time: number) {
		this.path = join(directory, `events.out.tfevents.${Math.floor(time / 1000)}.demo`);
		makeDirectory(directory);
		writeFile(this.path, '');
		this.append(time, event => {
			event.writeStringField(fields.event.fileVersion, 'brain.Event:2');
		});
	}

	addScalars(step: number, scalars: Record<string, number>, time: number): void {
		this.append(time, event => {
			event.writeVarintField(fields.event.step, step);
			event.writeMessage(fields.event.summary, writeSummary, scalars);
		});
	}

	/** A TFRecord is a length and a payload, each followed by its checksum. */
	private append(time: number, writeFields: (event: PbfWriter) => void): void {
		const event = new PbfWriter();
		event.writeDoubleField(fields.event.wallTime, time / 1000);
		writeFields(event);
		const payload = event.finish();
		const length = Buffer.alloc(8);
		length.writeUInt32LE(payload.length);
		const record = Buffer.concat([length, checksumOf(length), payload, checksumOf(payload)]);
		withOpenFile(this.path, 'update', file => {
			file.write(record, this.size);
		});
		this.size += record.length;
	}
}

/** The field numbers of TensorBoard's event.proto and summary.proto. */
const fields = {
	event: {wallTime: 1, step: 2, fileVersion: 3, summary: 5},
	summary: {value: 1},
	value: {tag: 1, simpleValue: 2},
};

function writeSummary(scalars: Record<string, number>, summary: PbfWriter): void {
	for (const scalar of Object.entries(scalars)) {
		summary.writeMessage(fields.summary.value, writeValue, scalar);
	}
}

function writeValue([tag, value]: [string, number], message: PbfWriter): void {
	message.writeStringField(fields.value.tag, tag);
	message.writeFloatField(fields.value.simpleValue, value);
}

/** A CRC-32C, masked as in a TFRecord. */
function checksumOf(bytes: Uint8Array): Buffer {
	const crc = crc32c.buf(bytes);
	const checksum = Buffer.alloc(4);
	checksum.writeUInt32LE((((crc >>> 15) | (crc << 17)) + 0xA2_82_EA_D8) >>> 0);
	return checksum;
}
