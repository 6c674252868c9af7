// Joins the files of one format into one history, in which each restart replaces what it goes back over.
import type {LogFile} from './find.js';
import type {LogAxis, LogCursor, LogSink} from './formats/log-format.js';
import type {LogRequest, LoggedSave} from './run-log.js';
import {isEvaluation, isReward, isWorthless, standardNameOf} from './tags.js';
import {Track} from './track.js';

/** Some runs log several values for each layer. Beyond this many tags, only those that rank or alert are added. */
const mostTags = 500;
/** For each tag. A sweep asks for fewer, since it holds the logs of hundreds of runs. */
const pointsKept = {usual: 2048, least: 512};

/** The values of some tracks at one save. */
export type SaveValues = Map<Track, number>;

export class Timeline {
	readonly tracks = new Map<string, Track>();
	/** When the last restart began. */
	restartedAt = -Infinity;
	/** What an attempt had logged for the saves that a restart has gone back over. */
	private readonly superseded = new Map<string, SaveValues>();
	private startedAt = -Infinity;
	private readonly request: () => Pick<LogRequest, 'saves' | 'limits'>;

	constructor(request: Timeline['request']) {
		this.request = request;
	}

	/** A save's loss is the last at or before it, since that is a running figure. All else must be of its very step. */
	valuesAt(save: LoggedSave): SaveValues {
		const values: SaveValues = new Map();
		for (const track of this.tracks.values()) {
			const position = positionOn(track.axis, save);
			const point = position === undefined ? undefined : track.curve.pointAt(position);
			if (point && (point[0] === position || (track.standardName === 'loss' && reaches(track, position!)))) {
				values.set(track, point[1]);
			}
		}

		return this.superseded.get(keyOf(save)) ?? values;
	}

	/** Whether `valuesAt` is right for a save that was not known while the files were read. */
	canScore(save: LoggedSave): boolean {
		const isExact = ({axis, curve}: Track): boolean => (positionOn(axis, save) ?? Infinity) >= curve.exactFrom;
		return save.writtenAt >= this.restartedAt && [...this.tracks.values()].every(track => isExact(track));
	}

	/** Takes what one file holds. `writer` is its place among the files, from the oldest. */
	sinkFor(file: Pick<LogFile, 'folder' | 'isNested' | 'format'>, cursor: LogCursor, writer: number): LogSink {
		const tracks = new Map<string, Track | undefined>();
		let before: Map<LoggedSave, SaveValues> | undefined;
		let hasTrained = false;
		return {
			scalar: (tag, step, value, time) => {
				// An attempt may log a value of the save that it resumes before it shows where it goes on.
				before ??= this.valuesOfAttempt(time);
				let track = tracks.get(tag);
				if (!track && !tracks.has(tag)) {
					// The folder that `add_hparams` makes has the run's final results, all at step 0.
					track = cursor.hasHyperparameters && file.isNested
						? undefined
						: this.trackOf(tag, file.folder, cursor.axis);
					tracks.set(tag, track);
				}

				// Where every rank writes a file of its own, the last to begin is followed.
				if (!track || track.writer > writer || !Number.isFinite(step)) {
					return;
				}

				const position = step + offsetOf(track);
				if (track.detector && !hasTrained) {
					hasTrained = true;
					this.begin(track, {position, time, writer}, before);
				} else if (track.detector && file.format === 'json' && position < track.curve.lastStep) {
					// A trainer that appends to its log shows a restart only by its step.
					this.dropFrom(position, other => other.curve.lastStep > position);
				}

				track.add(position, value, writer, time);
				if (time !== undefined) {
					track.stamp(time);
				}
			},
			purge: step => {
				this.dropFrom(step, ({axis}) => axis === cursor.axis);
			},
		};
	}

	/** A file's first training step, which voids what earlier attempts logged from there on. */
	private begin(
		track: Track,
		first: {position: number; time?: number; writer: number},
		before: Map<LoggedSave, SaveValues>,
	) {
		const {position, time = -Infinity, writer} = first;
		const deadWriter = track.writer;
		if (deadWriter >= 0) {
			for (const [save, values] of before) {
				if ((positionOn(track.axis, save) ?? -Infinity) >= position) {
					this.superseded.set(keyOf(save), values);
				}
			}

			// Another file of this same attempt, such as its evaluator's, may have been read already.
			const isOfEarlierAttempt = (other: Track): boolean =>
				other.writer === deadWriter || (other.writer !== writer && (other.time ?? -Infinity) < time);
			this.dropFrom(position, other => other.axis === track.axis && isOfEarlierAttempt(other));
			this.restartedAt = time;
		}

		this.startedAt = time;
	}

	/** The values of the saves that the current attempt wrote before a time. */
	private valuesOfAttempt(until = -Infinity): Map<LoggedSave, SaveValues> {
		const written = this.request().saves.filter(({writtenAt}) => writtenAt >= this.startedAt && writtenAt < until);
		return new Map(written.map(save => [save, this.valuesAt(save)]));
	}

	private dropFrom(position: number, isVoid: (track: Track) => boolean): void {
		for (const track of [...this.tracks.values()].filter(track => isVoid(track))) {
			track.dropFrom(position);
		}
	}

	private trackOf(ownTag: string, folder: string, fileAxis: LogAxis): Track | undefined {
		const tag = tagInFolder(ownTag, folder);
		const axis = tag.startsWith('Train/Samples/') ? 'samples' : fileAxis;
		const hasRoom = this.tracks.size < mostTags || isEvaluation(tag) || isReward(tag)
			|| standardNameOf(tag) === 'loss';
		// Lightning logs a validation's `_step` values by a count of its own.
		const isOffAxis = axis === 'batches' && isEvaluation(tag) && /_step(?:$|\/)/.test(tag);
		if (!this.tracks.has(tag) && hasRoom && !isOffAxis && !isWorthless(tag)) {
			const keptSteps = () => this.request().saves.flatMap(save => positionOn(axis, save) ?? []);
			const mostPoints = Math.max(pointsKept.least, this.request().limits?.points ?? pointsKept.usual);
			this.tracks.set(tag, new Track(tag, axis, {mostPoints, keptSteps}));
		}

		return this.tracks.get(tag);
	}
}

const keyOf = ({path, writtenAt}: LoggedSave): string => `${writtenAt} ${path}`;

export function positionOn(axis: LogAxis, save: LoggedSave): number | undefined {
	return axis === 'batches' ? save.batches ?? save.step : save[axis];
}

/** Lightning counts from 0, and DeepSpeed logs a step's loss before it counts that step's samples. */
function offsetOf({axis, standardName}: Track): number {
	return axis === 'batches' || (axis === 'samples' && standardName === 'loss') ? 1 : 0;
}

/** A log that ended long before a save says nothing of that save's loss. */
function reaches({curve}: Track, position: number): boolean {
	const interval = curve.lastStep - (curve.pointAt(Infinity, 1)?.[0] ?? -Infinity);
	return position <= curve.lastStep + (2 * interval);
}

/** A folder is usually an attempt's. But `add_scalars` makes one for each series, and some loops for each split. */
function tagInFolder(tag: string, folder: string): string {
	const series = [`/${tag.replaceAll('/', '_')}_`, `/${tag}/`].map(start => `/${folder}`.lastIndexOf(start));
	const start = series.find(index => index !== -1);
	if (start !== undefined) {
		return folder.slice(start);
	}

	const split = /(?:^|\/)(eval|val|valid|validation|test)$/.exec(folder)?.[1];
	return split === undefined || isEvaluation(tag) ? tag : `${split}/${tag}`;
}
