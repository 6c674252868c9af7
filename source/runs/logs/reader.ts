// Reads a run's logs, and reads on from there when it is asked again. It blocks, so the watcher gives it a thread.
import {isDeepStrictEqual} from 'node:util';
import {messageOf, unlessDamaged} from '../../core/errors.js';
import {logFileOf, scanCurves} from '../../saves/metrics.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {statOf} from '../../storage/files.js';
import {isWithin} from '../../storage/location.js';
import {type FoundLogs, type LogFile, LogFinder} from './find.js';
import {Follower} from './follower.js';
import {reportOn} from './report.js';
import {type LogRequest, type RunLog, noLog} from './run-log.js';
import {Timeline} from './timeline.js';

/** Where a run logs in several formats at once, the first leads: its writers hold the least back. */
const formatsByPreference: Array<LogFile['format']> = ['events', 'json', 'wandb'];

const milliseconds = {
	/** The longest wait between two searches for new files. */
	betweenSearches: 10_000,
	betweenSearchesInBucket: 120_000,
	/** A log that ended this long before another one is of an earlier attempt. */
	toBeStale: 3_600_000,
};

/** A search that is quick is made at every scan. It may take this share of the time. */
const shareForSearches = 0.002;

export class LogReader {
	private readonly finder = new LogFinder();
	private readonly followers = new Map(formatsByPreference.map(format => [format, new Follower()]));
	private found: FoundLogs = {files: []};
	private nextSearchAt = 0;
	private savedLog: SavedLog | undefined;
	private last: {request: LogRequest; log: RunLog} | undefined;

	/** It never throws, and returns the same object for as long as nothing has changed. */
	read(request: LogRequest): RunLog {
		const {found, savedLog, last} = this;
		this.search(request);
		const changes = [...this.followers].map(([format, follower]) =>
			follower.advance(this.found.files.filter(file => file.format === format), request));
		this.savedLog = readSavedLog(request.newestSaves ?? [], savedLog);

		const isSame = !changes.includes(true) && savedLog === this.savedLog && found.problem === this.found.problem;
		if (!last || !isSame || !isDeepStrictEqual(request, last.request)) {
			this.last = {request, log: this.report(request)};
		}

		return this.last!.log;
	}

	private search({root, named, saves}: LogRequest): void {
		const start = performance.now();
		if (start < this.nextSearchAt && root === this.last?.request.root) {
			return;
		}

		try {
			this.found = this.finder.find(root, named, new Set(saves.map(({path}) => path)));
		} catch (error) {
			this.found = {files: this.found.files, problem: messageOf(error)};
		}

		const wait = Math.min((performance.now() - start) / shareForSearches, milliseconds.betweenSearches);
		this.nextSearchAt = start + (capabilitiesOf(root).isRemote ? milliseconds.betweenSearchesInBucket : wait);
	}

	private report(request: LogRequest): RunLog {
		const followed = [...this.followers].filter(([format]) => this.found.files.some(file => file.format === format))
			.map(([, follower]) => follower.report());
		const lastGrowth = Math.max(...followed.map(({pulse}) => pulse?.at ?? 0));
		const isStale = ({pulse}: RunLog): boolean => !pulse || lastGrowth - pulse.at > milliseconds.toBeStale;
		const logs = followed.toSorted((a, b) => Number(isStale(a)) - Number(isStale(b)));

		const saved = this.savedLog?.report(request) ?? noLog;
		const isSavedAhead = (saved.step ?? -1) > (logs[0]?.step ?? -1);
		const [lead, ...others] = isSavedAhead ? [saved, ...logs] : [...logs, saved];
		const files = logs.flatMap(log => log.files);
		return {
			...lead,
			files: files.length > 0 ? files : saved.files,
			problem: this.found.problem ?? logs.find(({problem}) => problem)?.problem,
			rollbacks: logs[0]?.rollbacks,
			curves: withDefaults([lead, ...others].map(({curves}) => curves)),
			scores: Object.fromEntries(Object.keys(logs[0]?.scores ?? {}).map(path =>
				[path, withDefaults(logs.map(({scores}) => scores[path]))])),
			plannedSteps: logs.find(({plannedSteps}) => plannedSteps)?.plannedSteps,
			hasEnded: logs.some(log => log.hasEnded === true && !isStale(log) && (log.step ?? 0) >= (lead.step ?? 0)),
		};
	}
}

/** The members of the first record, and those of the later ones that it lacks. */
function withDefaults<Value>(records: Array<Record<string, Value> | undefined>): Record<string, Value> {
	const members = new Map<string, Value>();
	for (const [name, value] of records.flatMap(record => Object.entries(record ?? {}))) {
		members.set(name, members.get(name) ?? value);
	}

	return Object.fromEntries(members);
}

/** The log that a trainer keeps with its saves. It gives no scores here, since each save's record has its own. */
type SavedLog = {key: string; report: (request: LogRequest) => RunLog};

function readSavedLog(newestSaves: string[], known: SavedLog | undefined): SavedLog | undefined {
	try {
		for (const save of newestSaves.toReversed()) {
			const file = logFileOf(save);
			const stats = file === undefined ? undefined : statOf(file);
			const key = `${save} ${stats?.version}`;
			if (key === known?.key) {
				return known;
			}

			const timeline = stats && unlessDamaged(() => timelineOf(save));
			if (timeline && timeline.tracks.size > 0) {
				const pulse = isWithin(file!, save) ? undefined : {at: stats.modifiedAt, wasSeenGrowing: false};
				return {
					key,
					report(request) {
						const {curves, troubles, step} = reportOn(timeline, {...request, saves: []});
						return {files: [file!], curves, scores: {}, troubles, step, pulse};
					},
				};
			}
		}

		return undefined;
	} catch {
		// The save was rotated away under us, or cannot be read. Its own row says which.
		return known;
	}
}

function timelineOf(save: string): Timeline {
	const timeline = new Timeline(() => ({saves: []}));
	const sink = timeline.sinkFor({folder: '', format: 'events'}, {offset: 0, axis: 'step'}, 0);
	scanCurves(save, (tag, step, value) => {
		sink.scalar(tag, step, value, undefined);
	});
	return timeline;
}
