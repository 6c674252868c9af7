// Follows the files of one format as they grow. Each byte is parsed once, unless a file is replaced.
import {isDeepStrictEqual} from 'node:util';
import {messageOf} from '../../core/errors.js';
import {statOf} from '../../storage/files.js';
import {type OpenFile, withOpenFile} from '../../storage/open-file.js';
import type {Stats} from '../../storage/storage.js';
import type {LogFile} from './find.js';
import {readEventFile} from './formats/event-file.js';
import {readJsonLines} from './formats/json-lines.js';
import type {LogCursor, LogFormat, LogSink} from './formats/log-format.js';
import {readWandbFile} from './formats/wandb-file.js';
import {reportOn} from './report.js';
import type {LogRequest, LoggedSave, RunLog} from './run-log.js';
import {Timeline} from './timeline.js';

const formats: Record<LogFile['format'], LogFormat> = {
	events: readEventFile,
	json: readJsonLines,
	wandb: readWandbFile,
};

/** The bytes before the cursor are compared, since a file may be emptied and outgrow its old size between two looks. */
const sealBytes = 64;
/** A log is silent after this many times its longest pause so far. */
const timesTheLongestPause = 3;

type Followed = {file: LogFile; cursor: LogCursor; sink: LogSink; stats?: Stats; seal?: Uint8Array; error?: string};

export class Follower {
	private request: LogRequest = {root: '', saves: []};
	private timeline = new Timeline(() => this.request);
	private followed: Followed[] = [];
	/** When new values were last seen to arrive, by our own clock. */
	private grewAt: number | undefined;

	/** Reads what is new. Returns whether anything has changed. */
	advance(files: LogFile[], request: LogRequest): boolean {
		const canGoOn = this.followed.every(({file}, index) => isDeepStrictEqual(file, files[index]))
			&& this.canScore(request.saves);
		const before = this.countValues();
		const isFirst = this.followed.length === 0;
		this.request = request;

		let outcome = canGoOn ? this.read(files) : 'replaced';
		if (outcome === 'replaced') {
			this.timeline = new Timeline(() => this.request);
			this.followed = [];
			this.read(files);
			outcome = 'changed';
		}

		if (!isFirst && this.countValues() !== before) {
			this.grewAt = Date.now();
		}

		return outcome === 'changed';
	}

	report(): RunLog {
		const {lead, ...report} = reportOn(this.timeline, this.request);
		const {cursor, stats} = this.followed[lead?.writer ?? -1] ?? {};
		const times = [...this.timeline.tracks.values()].map(({time}) => time ?? 0);
		const pause = lead?.longestPause;
		const damaged = this.followed.find(({cursor}) => cursor.isDamaged)?.file.path;
		return {
			...report,
			files: this.followed.map(({file}) => file.path),
			problem: this.followed.find(({error}) => error)?.error ?? (damaged && `${damaged} is damaged.`),
			plannedSteps: cursor?.plannedSteps,
			hasEnded: report.hasEnded === true || cursor?.hasEnded,
			// A file's mtime will not do: a copy changes it, and W&B logs the machine's load while the trainer hangs.
			pulse: stats && {
				at: this.grewAt ?? Math.min(Math.max(...times), Date.now()),
				longestPause: pause && (timesTheLongestPause * pause) + (cursor?.flushDelay ?? 0),
				wasSeenGrowing: this.grewAt !== undefined,
			},
		};
	}

	/** The values at a save's step may have been thinned out before that save was known. */
	private canScore(saves: LoggedSave[]): boolean {
		if (saves === this.request.saves || this.followed.length === 0) {
			return true;
		}

		const known = new Set(this.request.saves.map(save => JSON.stringify(save)));
		return saves.every(save => known.has(JSON.stringify(save)) || this.timeline.canScore(save));
	}

	private countValues(): number {
		return [...this.timeline.tracks.values()].reduce((sum, {curve}) => sum + curve.count, 0);
	}

	private read(files: LogFile[]): 'unchanged' | 'changed' | 'replaced' {
		const outcomes = new Set(files.map((file, writer) => {
			const cursor: LogCursor = {offset: 0, axis: file.isLightning ? 'batches' : 'step'};
			this.followed[writer] ??= {file, cursor, sink: this.timeline.sinkFor(file, cursor, writer)};
			const followed = this.followed[writer];
			const {error: earlierError} = followed;
			try {
				followed.error = undefined;
				const outcome = this.readFile(followed, writer);
				return outcome === 'unchanged' && earlierError !== undefined ? 'changed' : outcome;
			} catch (error) {
				followed.error = messageOf(error);
				return followed.error === earlierError ? 'unchanged' : 'changed';
			}
		}));
		return (['replaced', 'changed'] as const).find(outcome => outcomes.has(outcome)) ?? 'unchanged';
	}

	private readFile(followed: Followed, writer: number): 'unchanged' | 'changed' | 'replaced' {
		const {file: {path, format}, cursor, sink} = followed;
		const stats = statOf(path);
		if (stats?.kind !== 'file') {
			throw new Error(`${path} ${stats ? 'is not a file' : 'does not exist'}.`);
		}

		if (stats.version === followed.stats?.version) {
			return 'unchanged';
		}

		return withOpenFile(path, 'read', file => {
			const {seal} = followed;
			if (stats.size < cursor.offset || (seal && !isDeepStrictEqual(seal, bytesBefore(cursor.offset, file)))) {
				return 'replaced';
			}

			const counts = new Map([...this.timeline.tracks.values()].map(track => [track, track.curve.count]));
			followed.seal = undefined;
			formats[format](file, stats.size, cursor, sink);
			followed.seal = bytesBefore(cursor.offset, file);
			followed.stats = stats;
			// A line has no time of its own.
			for (const track of format === 'json' ? this.timeline.tracks.values() : []) {
				if (track.writer === writer && track.curve.count !== counts.get(track)) {
					track.stamp(stats.modifiedAt);
				}
			}

			return 'changed';
		});
	}
}

function bytesBefore(offset: number, file: OpenFile): Uint8Array {
	const bytes = new Uint8Array(Math.min(sealBytes, offset));
	file.read(bytes, offset - bytes.length);
	return bytes;
}
