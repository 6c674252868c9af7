// The logs of verl, LLaMA-Factory and ms-swift, which have one JSON object on each line.
import {Buffer} from 'node:buffer';
import {unlessDamaged} from '../../../core/errors.js';
import {isCount} from '../../../core/limits.js';
import {isRecord, parseJson} from '../../../formats/codecs/json.js';
import type {LogCursor, LogFormat, LogSink} from './log-format.js';

/** A longer line holds something else, such as the whole history with which ms-swift ends. */
const longestLine = 2 ** 20;
const lineBreak = 0x0A;
const notLogged = new Set(['current_steps', 'total_steps', 'percentage']);

export const readJsonLines: LogFormat = (file, size, cursor, sink) => {
	const buffer = Buffer.allocUnsafe(Math.min(longestLine, size - cursor.offset));
	let isInLongLine = false;
	for (let start = cursor.offset; start < size;) {
		const chunk = buffer.subarray(0, Math.min(buffer.length, size - start));
		file.read(chunk, start);
		const end = chunk.lastIndexOf(lineBreak) + 1;
		if (end === 0) {
			isInLongLine = true;
			start += chunk.length;
			continue;
		}

		for (const line of chunk.toString('utf8', 0, end).split('\n').slice(isInLongLine ? 1 : 0, -1)) {
			readLine(line, file.path, cursor, sink);
		}

		isInLongLine = false;
		start += end;
		cursor.offset = start;
	}
};

function readLine(line: string, path: string, cursor: LogCursor, sink: LogSink): void {
	const parse = (text: string): unknown => unlessDamaged(() => parseJson(text, path));
	// A trainer that was killed in the middle of a line goes on right behind it.
	const row = parse(line) ?? parse(line.slice(Math.max(0, line.lastIndexOf('{"'))));
	if (!isRecord(row)) {
		// eslint-disable-next-line @typescript-eslint/prefer-nullish-coalescing -- `false` may turn true.
		cursor.isDamaged ||= line.trim() !== '';
		return;
	}

	const fraction = row['global_step/max_steps'];
	const [step, plannedSteps] = typeof fraction === 'string'
		? fraction.split('/').map(Number)
		: [row['current_steps'] ?? row['step'] ?? row['global_step'], row['total_steps']];
	if (!isCount(step)) {
		return;
	}

	cursor.plannedSteps = isCount(plannedSteps) ? plannedSteps : cursor.plannedSteps;
	for (const [tag, value] of Object.entries(isRecord(row['data']) ? row['data'] : row)) {
		// JSON has no NaN, so it is written or parsed as null.
		if ((typeof value === 'number' || value === null) && !notLogged.has(tag)) {
			sink.scalar(tag, step, value ?? Number.NaN, undefined);
		}
	}
}
