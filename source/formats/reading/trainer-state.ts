// Trainer_state.json, in which the transformers Trainer keeps its step and its log.
import {Buffer} from 'node:buffer';
import {incomplete} from '../../checkpoint/errors.js';
import {isCount, limits, requireWithin} from '../../checkpoint/limits.js';
import {asRecord, isRecord, parseJson, readJson} from '../../codecs/json.js';
import {type ByteSource, readHead, withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import {basename, join} from '../../storage/location.js';
import type {CheckpointBuilder} from './builder.js';

export const trainerState = 'trainer_state.json';

export const isTrainerName = (name: string): boolean => /^(?:tmp-)?checkpoint-\d+$/.test(name);

export type LogRow = Record<string, unknown>;

/** The step and the loss that the Trainer recorded. It writes this file last, so a `checkpoint-N` must have one. */
export function readTrainerState(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
): {step?: number; loss?: number} {
	const file = join(directory, trainerState);
	if (!names.includes(trainerState)) {
		// Scripts that call accelerate themselves use the same names for their saves.
		const isAccelerates = names.some(name => /^random_states_\d+\.pkl$/.test(name));
		if (isTrainerName(basename(directory)) && !isAccelerates) {
			builder.report(incomplete(file, 'is missing. The Trainer writes it last, so the save has not finished.'));
		}

		return {};
	}

	let loss: unknown;
	const state = builder.attempt(() => scanTrainerState(file, row => {
		loss = 'loss' in row ? row['loss'] : loss;
	}));
	const step = state?.['global_step'];
	return {step: isCount(step) ? step : undefined, loss: asLoss(loss)};
}

/** Some trainers record the loss as text. */
export function asLoss(value: unknown): number | undefined {
	const loss = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
	return typeof loss === 'number' && Number.isFinite(loss) ? loss : undefined;
}

const blockBytes = 2 ** 20;
// The Trainer indents its JSON by two spaces, so these cannot occur inside a row.
const logStart = '\n  "log_history": [';
const rowEnd = '\n    },';
const logEnd = '\n  ]';

/** Passes each row of the log to `onRow`, and returns the other members. A long log is never whole in memory. */
export function scanTrainerState(file: string, onRow: (row: LogRow) => void): Record<string, unknown> {
	const takeRows = (rows: unknown): void => {
		for (const row of Array.isArray(rows) ? rows : []) {
			if (isRecord(row)) {
				onRow(row);
			}
		}
	};

	const stored = describeFile(file);
	const isLong = stored !== undefined && stored.size > blockBytes && readHead(stored, blockBytes).includes(logStart);
	const parsed = isLong ? withByteSource(stored, source => parseInBlocks(source, takeRows)) : readJson(file);
	const {log_history: lastRows, ...members} = asRecord(parsed);
	takeRows(lastRows);
	return members;
}

/** Hands over the whole rows of each block, and parses what is left of the file without them. */
function parseInBlocks({path, size, read}: ByteSource, takeRows: (rows: unknown) => void): unknown {
	const first = read(0, blockBytes);
	const headLength = first.indexOf(logStart) + logStart.length;
	let pending = first.subarray(headLength);
	for (let offset = blockBytes; offset < size; offset += blockBytes) {
		const end = pending.includes(logEnd) ? -1 : pending.lastIndexOf(rowEnd);
		if (end !== -1) {
			takeRows(parseJson(`[${pending.toString('utf8', 0, end)}}]`, path));
			pending = pending.subarray(end + rowEnd.length);
		}

		requireWithin(path, 'bytes outside its log', pending.length, limits.jsonBytes);
		pending = Buffer.concat([pending, read(offset, Math.min(blockBytes, size - offset))]);
	}

	return parseJson(new TextDecoder().decode(Buffer.concat([first.subarray(0, headLength), pending])), path);
}
