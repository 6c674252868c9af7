// The local log of Weights & Biases: Record messages, cut into fragments that each lie within a block of 32 KiB.
import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {PbfReader} from 'pbf';
import {isCount} from '../../../core/limits.js';
import {asRecord, parseJson} from '../../../formats/codecs/json.js';
import type {OpenFile} from '../../../storage/open-file.js';
import type {LogCursor, LogFormat, LogSink} from './log-format.js';

const blockBytes = 32_768;
/** The file's own header, and that of a fragment: a CRC-32 (u32), a length (u16) and a type. */
const headerBytes = 7;
const fragmentType = {whole: 1, first: 2, middle: 3, last: 4};
const recordField = {history: 2, config: 5, run: 17, exit: 18};
const itemField = {key: 1, nestedKey: 2, json: 16};
const configOfRun = 4;
/** It flushes every 15 seconds. */
const flushMilliseconds = 30_000;

/** `_step` counts the calls of `wandb.log`, unless the trainer passes its own step. So a key of the trainer's wins. */
const stepKeys = ['train/global_step', 'trainer/global_step', 'global_step', 'train/step', 'step', 'iter', '_step'];
const directoryKeys = ['output_dir', 'save', 'trainer.default_local_dir'];
const plannedStepsKeys = ['max_steps', 'train_iters', 'training.steps', 'trainer.total_training_steps'];

export const readWandbFile: LogFormat = (file, size, cursor, sink) => {
	const row = new Map<string, number>();
	let secondsSinceStart: number | undefined;
	const readField = (field: number, reader: PbfReader): void => {
		if (field === recordField.history) {
			readRow(reader, row);
			secondsSinceStart = row.get('_runtime');
			deliver(row, cursor, sink);
		} else if (field === recordField.exit) {
			// The exit code is left out if it is 0.
			cursor.hasEnded = reader.nextField(reader.readVarint() + reader.pos) !== 1;
		} else {
			const config = readConfig(field, reader);
			cursor.plannedSteps = plannedStepsKeys.map(key => lookUp(config, key))
				.find((steps): steps is number => isCount(steps) && steps > 0) ?? cursor.plannedSteps;
		}
	};

	for (const record of recordsOf(file, size, cursor)) {
		decode(record, cursor, readField);
	}

	// Some releases write only whole blocks, so a row may wait for as long as a block takes to fill.
	if (secondsSinceStart !== undefined) {
		const timePerBlock = size % blockBytes === 0 ? secondsSinceStart * 1000 * blockBytes / size : 0;
		cursor.flushDelay = Math.max(flushMilliseconds, 2 * timePerBlock);
	}
};

/** A trainer sets its config before it logs much. */
const rowsBeforeConfig = 20;

/** Where the trainer was told to save, as it was written. `isFinal` is false if the log may yet come to say. */
export function readSaveDirectory(file: OpenFile, size: number): {directory?: string; isFinal: boolean} {
	const cursor: LogCursor = {offset: 0, axis: 'step'};
	let directory: string | undefined;
	let rows = 0;
	const look = (field: number, reader: PbfReader): void => {
		const config = readConfig(field, reader);
		rows += field === recordField.history ? 1 : 0;
		directory ??= directoryKeys.map(key => lookUp(config, key)).find(value => typeof value === 'string');
	};

	for (const record of recordsOf(file, size, cursor)) {
		decode(record, cursor, look);
		if (directory !== undefined || rows > rowsBeforeConfig) {
			return {directory, isFinal: true};
		}
	}

	return {isFinal: false};
}

/** Each record is valid until the next is asked for. After damage it goes on at the next block, as wandb does. */
function * recordsOf(file: OpenFile, size: number, cursor: LogCursor): Generator<Buffer> {
	const buffer = Buffer.allocUnsafe(blockBytes);
	let parts: Buffer[] | undefined;
	let hasSkipped = false;
	for (let start = Math.max(cursor.offset, headerBytes); start < size; start += blockBytes - (start % blockBytes)) {
		const block = buffer.subarray(0, Math.min(blockBytes - (start % blockBytes), size - start));
		file.read(block, start);
		for (let at = 0; at + headerBytes <= block.length;) {
			const end = at + headerBytes + block.readUInt16LE(at + 4);
			if (end > block.length || crc32(block.subarray(at + 6, end)) !== block.readUInt32LE(at)) {
				parts = undefined;
				hasSkipped = true;
				break;
			}

			const type = block[at + 6];
			const data = block.subarray(at + headerBytes, end);
			at = end;
			if (type === fragmentType.first || type === fragmentType.middle) {
				parts = type === fragmentType.first ? [] : parts;
				parts?.push(Buffer.from(data));
			} else if (type === fragmentType.whole || parts) {
				cursor.offset = start + end;
				// eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing -- `false` may turn true.
				cursor.isDamaged ||= hasSkipped;
				yield type === fragmentType.whole ? data : Buffer.concat([...parts!, data]);
				parts = undefined;
			}
		}
	}

	// eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing -- `false` may turn true.
	cursor.isDamaged ||= cursor.offset === 0 && hasSkipped && size > blockBytes;
}

/** A record has one field that says what it is, with a lower number than those of its envelope. */
function decode(record: Buffer, cursor: LogCursor, use: (field: number, reader: PbfReader) => void): void {
	try {
		const reader = new PbfReader(record);
		for (let field = reader.nextField(); field; field = reader.nextField()) {
			if (Object.values(recordField).includes(field)) {
				use(field, reader);
				return;
			}
		}
	} catch {
		cursor.isDamaged = true;
	}
}

/** Calls `use` with the key of each item of the message that begins here, and its value as JSON. */
function readItems(reader: PbfReader, use: (key: string, json: string) => void): void {
	const end = Math.min(reader.readVarint() + reader.pos, reader.length);
	for (let field = reader.nextField(end); field; field = reader.nextField(end)) {
		if (field !== 1) {
			continue;
		}

		const itemEnd = Math.min(reader.readVarint() + reader.pos, end);
		let [key, json] = ['', ''];
		for (let inner = reader.nextField(itemEnd); inner; inner = reader.nextField(itemEnd)) {
			if (inner === itemField.key || inner === itemField.nestedKey) {
				key = key === '' ? reader.readString() : `${key}.${reader.readString()}`;
			} else if (inner === itemField.json) {
				json = reader.readString();
			}
		}

		use(key, json);
	}
}

function readRow(reader: PbfReader, row: Map<string, number>): void {
	row.clear();
	readItems(reader, (key, json) => {
		// An image or a histogram is logged as an object, whose members are no curves.
		if (key.endsWith('._type')) {
			row.set(key, Number.NaN);
		} else if (/^(?:-?\d|NaN|-?Inf)/.test(json)) {
			row.set(key, Number(json));
		}
	});
}

function deliver(row: Map<string, number>, cursor: LogCursor, sink: LogSink): void {
	const stepKey = stepKeys.find(key => row.has(key));
	// A row that lacks the step that the others have cannot be placed among them.
	if (stepKey === undefined || (stepKey === '_step' && cursor.hasOwnSteps)) {
		return;
	}

	cursor.hasOwnSteps = stepKey !== '_step';
	cursor.axis = stepKey === 'trainer/global_step' ? 'batches' : 'step';
	const step = row.get(stepKey)!;
	const seconds = row.get('_timestamp');
	for (const [key, value] of row) {
		const dot = key.indexOf('.');
		if (key !== stepKey && (dot === -1 || !row.has(`${key.slice(0, dot)}._type`))) {
			sink.scalar(key, step, value, seconds && seconds * 1000);
		}
	}
}

/** The settings that a config record or a run record has, each as JSON. It is empty for any other record. */
function readConfig(field: number, reader: PbfReader): Map<string, string> {
	const config = new Map<string, string>();
	const set = (key: string, json: string): void => {
		config.set(key, json);
	};

	if (field === recordField.config) {
		readItems(reader, set);
	} else if (field === recordField.run) {
		const end = Math.min(reader.readVarint() + reader.pos, reader.length);
		for (let inner = reader.nextField(end); inner; inner = reader.nextField(end)) {
			if (inner === configOfRun) {
				readItems(reader, set);
			}
		}
	}

	return config;
}

/** `trainer.default_local_dir` may be a key, or a member of the value of `trainer`. */
function lookUp(config: Map<string, string>, key: string): unknown {
	const [outer = '', inner] = config.has(key) ? [key] : key.split('.');
	const value = parseJson(config.get(outer) ?? 'null', outer);
	return inner === undefined ? value : asRecord(value)[inner];
}
