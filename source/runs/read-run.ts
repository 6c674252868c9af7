// Loads a run for a command. The watcher feeds `Run` from its own scans instead.
import pMap from 'p-map';
import {UserError, messageOf} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import type {Verdict} from '../models/examine/verify.js';
import {summariseFilesSync} from '../saves/file-summary.js';
import {continuedMarks} from '../saves/metrics.js';
import {parseSaveName} from '../saves/names.js';
import {type Tracker, isNamedBy, readTrackers} from '../saves/trackers.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {realPath, statOf} from '../storage/files.js';
import {basename, dirname} from '../storage/location.js';
import {needsReference} from './anomalies.js';
import {type Entry, listEntries} from './entries.js';
import type {Ledger} from './ledger/ledger.js';
import {openLedger} from './ledger/open.js';
import {readListing, writeListing} from './ledger/listings.js';
import {readLastVerdict, toStoredVerdict} from './ledger/verdicts.js';
import {Scores} from './ledger/scores.js';
import {verifyAndStore} from './verify-save.js';
import {LogReader} from './logs/reader.js';
import {logRequestFor} from './logs/request.js';
import {sameTimeMilliseconds} from './order.js';
import type {MetricChoice} from './ranking.js';
import {runOf} from './retention/hold/place.js';
import {readPinRows} from './retention/pin-rows.js';
import {readOutlivingPins} from './retention/pins.js';
import {type Purpose, type Row, couldBeGood, isGood, mainRows} from './rows.js';
import {Run, type RunFacts, siblingsCompared} from './run.js';
import {
	type Save, type SaveMetadata, changeTimeOf, hasChanged, isListed, isResumable, isUnreadable, saveMetadataSchema,
} from './save.js';
import {locateSave, readSaveMetadata} from './save-metadata.js';
import {statusOf} from './status.js';

export type RunOptions = MetricChoice & {
	/** In seconds. */
	stallAfter?: number;
	/**
	How much to read at once, since a long run has thousands of saves.

	- `all`, the default: every save's metadata.
	- `files`: every save's listing, and the metadata of a numbered one only when it is needed.
	- `newest`: only the saves that bear on where the run stands now, cheaply enough for a status bar.
	*/
	scope?: 'all' | 'files' | 'newest';
	/** Adds the pins whose saves have gone. */
	pins?: boolean;
	keptDir?: string;
	/** The files or folders of its log, in place of those that would be found. An empty list means none. */
	logs?: string[];
};

/** A run as it was when it was opened, with the means to learn more about its saves. */
export class OpenRun extends Run {
	readonly ledger: Ledger;
	private readonly options: RunOptions;
	/** The saves whose bytes this very command has read. */
	private readonly readNow = new Set<Save>();
	private logSource: {reader: LogReader; named: string[] | undefined} | undefined;

	constructor(saves: Save[], facts: RunFacts, ledger: Ledger, options: RunOptions) {
		super(saves.map(save => ({save, status: statusOf(save, Date.now(), options.stallAfter)})), facts);
		this.ledger = ledger;
		this.options = options;
	}

	async readMetadata(rows: Row[]): Promise<void> {
		const unread = rows.filter(({save}) => !save.metadata);
		for (const {save} of unread) {
			save.metadata = readSaveMetadata(save);
		}

		if (unread.length > 0) {
			await this.readScores();
			this.readLog();
		}
	}

	/** From now on the saves are scored by the log too. It is parsed once, however many more saves are read. */
	followLog(named: string[] | undefined): void {
		this.logSource = {reader: new LogReader(), named};
		this.readLog();
	}

	async readScores(): Promise<void> {
		const identities = this.rows.flatMap(({save}) => save.metadata?.identity ?? []);
		this.facts.scores = await Scores.read(this.ledger, this.ledger.relatives(identities), this.facts.scores);
		this.reassess();
	}

	/** Whether a save lacks a part shows only beside the whole ones before it. */
	async readWithSiblings(row: Row): Promise<void> {
		const series = this.rows.filter(({save}) => save.series === row.save.series);
		const end = series.indexOf(row) + 1;
		await this.readMetadata(series.slice(Math.max(0, end - (3 * siblingsCompared)), end));
	}

	/** The pins whose saves have gone. They are only advice, so a kept directory that cannot be read has none. */
	async pinRows(): Promise<Row[]> {
		const saves = this.rows.map(({save}) => save).filter(({isPin}) => !isPin);
		return readPinRows(this.root, saves, this.options.keptDir).catch(() => []);
	}

	wasReadNow({save}: Row): boolean {
		return this.readNow.has(save);
	}

	/**
	Whether a save is good, after verifying it if it has no verdict. With `isFresh`, a stored verdict is not enough.

	A save that cannot be read is neither good nor bad, so that is thrown: a failing disk is no reason to resume from
	older work.
	*/
	async proveGood(row: Row, control: Control, {isFresh, purpose}: {isFresh?: boolean; purpose?: Purpose} = {}) {
		await this.readWithSiblings(row);
		const {path, metadata, verdict} = row.save;
		if (isUnreadable(row.save)) {
			throw new UserError('unreadable-checkpoint', metadata!.error!, {path});
		}

		if (couldBeGood(row, purpose) && (isFresh ? !this.wasReadNow(row) : !verdict)) {
			await this.verify(row, control);
		}

		// Whether a tensor has turned to zeros, or always was so, shows only beside the run's first save.
		const timeline = this.timelines.find(rows => rows.includes(row)) ?? mainRows(this.rows);
		for (const earlier of timeline.slice(0, Math.max(0, timeline.indexOf(row)))) {
			if (!isGood(row, purpose) || !needsReference(row) || earlier.save.verdict?.status === 'ok') {
				break;
			}

			// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
			await this.proveGood(earlier, control);
		}

		return isGood(row, purpose);
	}

	/**
	Reads all of a save, and leaves the verdict on it. There is none if the trainer removed or rewrote it meanwhile.
	*/
	async verify({save}: Row, control: Control): Promise<Verdict | undefined> {
		this.readNow.add(save);
		save.verdict = undefined;
		try {
			const verdict = await verifyAndStore(save.path, {}, control);
			save.verdict = await hasChanged(save) ? undefined : toStoredVerdict(verdict);
			return save.verdict && verdict;
		} catch (error) {
			if (control.signal?.aborted === true) {
				throw error;
			}

			if (!await hasChanged(save).catch(() => false)) {
				save.metadata = {sources: [], ...save.metadata, error: messageOf(error), isUnreadable: true};
				throw error;
			}

			return undefined;
		} finally {
			this.reassess();
		}
	}

	private readLog(): void {
		const log = this.logSource?.reader.read(logRequestFor(this.root, this.rows, this.logSource.named));
		if (log && (log.files.length > 0 || log.problem !== undefined)) {
			this.facts.log = log;
			this.assess();
		}
	}

	private reassess(): void {
		const now = Date.now();
		this.rows = this.rows.filter(({save}) => !save.metadata || isListed(save));
		for (const row of this.rows) {
			row.status = statusOf(row.save, now, this.options.stallAfter);
		}

		this.assess();
		const questions = this.lineage.takeQuestions();
		for (const question of questions) {
			this.lineage.learn(question, continuedMarks(question.path, question.marks));
		}

		if (questions.length > 0) {
			this.assess();
		}
	}
}

export async function openRun(root: string, {scope = 'all', ...options}: RunOptions = {}): Promise<OpenRun> {
	// A trainer writes its tracker after the save that it names. Read first, it never names a save not yet listed.
	const trackers = await readTrackers(root);
	const entries = await listEntries(root);
	const ledger = await openLedger(root);
	const place = {root, realRoot: ledger.root};
	const saves = scope === 'newest'
		? statNewest(entries, trackers, place)
		: entries.flatMap(entry => statSave(entry, place) ?? []);
	if (scope !== 'newest') {
		await fillMetadata(saves, ledger, save => scope === 'all' || save.number === undefined);
	}

	const pins = options.pins ? await loadPins(root, saves, options.keptDir) : [];
	const listed = [...saves, ...pins].filter(save => !save.metadata || isListed(save));
	const {metric, mode} = options;
	const run = new OpenRun(listed, {root, trackers, metric, mode}, ledger, options);
	await run.readScores();
	// Times alone may suggest a restart that the saves' own records refute.
	if (run.orderNote !== undefined) {
		await run.readMetadata(run.timelines.flatMap(timeline => timeline.slice(-mostLookedAt)));
	}

	if (scope === 'newest') {
		// The last two show whether the run has finished, and whether the newest save lacks a part.
		const decisive = new Set([...mainRows(run.rows).slice(-2), run.rows.at(-1), run.resumePoint]);
		const isTracked = ({save}: Row): boolean => trackers.some(tracker => isNamedBy(tracker, save));
		const wanted = run.rows.filter(row => decisive.has(row) || row.save.kind === 'other' || isTracked(row));
		await run.readMetadata(wanted);
	}

	if (options.logs?.length !== 0) {
		run.followLog(options.logs);
	}

	return run;
}

/** One save with its metadata and its stored verdict. Undefined if it has gone or is no checkpoint. */
export async function loadSave(entry: Entry): Promise<Save | undefined> {
	const root = dirname(entry.path);
	const save = statSave(entry, {root, realRoot: realPath(root)});
	if (save) {
		save.metadata ??= readSaveMetadata(save);
	}

	return save && isListed(save) ? save : undefined;
}

/** What the trainer measured or logged for a save, and what was recorded for it. It may be a hold. */
export async function metricsOf({name, path, metadata, verdict}: Save): Promise<Record<string, number>> {
	const {identity} = metadata ?? {};
	const run = await openRun(runOf(realPath(path)), {scope: 'files'});
	const rows = run.rows.filter(({save}) => save.name === name);
	await run.readMetadata(rows);
	const inRun = rows.find(({save}) => save.metadata?.identity === identity);
	if (inRun !== undefined || identity === undefined) {
		return {...metadata?.metrics, ...inRun?.metrics};
	}

	const scores = await Scores.read(run.ledger, run.ledger.relatives([identity]));
	return {...metadata?.metrics, ...scores.of(identity, verdict?.signature).metrics};
}

async function loadPins(root: string, saves: Save[], keptDirectory: string | undefined): Promise<Save[]> {
	const ownSeries = new Set(saves.filter(({isInSeries}) => isInSeries).map(({series}) => series));
	const pins = await readOutlivingPins(root, saves, keptDirectory);
	const loaded = await pMap(pins, async ({path, saveName, companions, step, metrics}) => {
		const parsed = parseSaveName(saveName);
		const isInSeries = ownSeries.size > 0 ? ownSeries.has(parsed.series) : parsed.isExact;
		const pin = await loadSave({...parsed, name: basename(path), path, companions, isLink: false, isInSeries});
		const metadata = pin?.metadata && {step, ...pin.metadata, metrics: {...pin.metadata.metrics, ...metrics}};
		return pin && {...pin, metadata, isPin: true};
	}, {concurrency: 1});
	return loaded.filter(pin => pin !== undefined);
}

/** Below both of these, a run's metadata is read afresh each time. */
const fewestCached = {saves: 50, pieces: 50_000};

async function fillMetadata(saves: Save[], ledger: Ledger, isWanted: (save: Save) => boolean): Promise<void> {
	const isCostly = (known: Array<SaveMetadata | undefined>): boolean => saves.length >= fewestCached.saves
		|| known.reduce((sum, metadata) => sum + (metadata?.pieces ?? 0), 0) >= fewestCached.pieces;
	const listing = readListing(ledger, saveMetadataSchema);
	const cached = isCostly([...listing.values()]) ? listing : undefined;
	const keyOf = ({name, fileSummary}: Save): string => `${name}/${fileSummary?.stamp}`;
	// An error may be temporary, and need not change any file when it ends.
	const isWorthCaching = ({metadata}: Save): boolean => metadata !== undefined && metadata.error === undefined;
	let hasNewMetadata = false;
	for (const save of saves) {
		save.metadata ??= cached?.get(keyOf(save));
		if (!save.metadata && isWanted(save)) {
			// It is read after the files were listed, so it is no older than their stamp.
			save.metadata = readSaveMetadata(save);
			hasNewMetadata ||= isWorthCaching(save);
		}
	}

	if (hasNewMetadata && isCostly(saves.map(({metadata}) => metadata))) {
		const worthCaching = saves.filter(save => isWorthCaching(save));
		await writeListing(ledger, new Map(worthCaching.map(save => [keyOf(save), save.metadata])));
	}
}

type Place = {root: string; realRoot: string};

/** Resolves an entry's symbolic links, with no call to the filesystem unless it is a link itself. */
function realPathOf({path, isLink}: Entry, {root, realRoot}: Place): string {
	return isLink ? realPath(path) : realRoot + path.slice(root.length);
}

/** The save's files and stored verdict, without opening any file. Undefined if it has gone or is no checkpoint. */
function statSave(entry: Entry, place: Place): Save | undefined {
	// An entry with no number may be a vast tree of logs, which is not to be walked.
	const needsProof = entry.kind === 'other' || (entry.kind === 'numbered' && !entry.isInSeries);
	if (needsProof && !isListed({...entry, changedAt: 0, metadata: locateSave(entry.path)})) {
		return undefined;
	}

	try {
		const fileSummary = summariseFilesSync(entry.path, entry.companions);
		if (!fileSummary) {
			return undefined;
		}

		const stored = readLastVerdict(realPathOf(entry, place));
		const verdict = stored?.stamp === fileSummary.stamp ? stored.verdict : undefined;
		return {...entry, fileSummary, verdict, changedAt: changeTimeOf(fileSummary, Date.now())};
	} catch (error) {
		return {...entry, changedAt: 0, metadata: {sources: [], error: messageOf(error), isUnreadable: true}};
	}
}

/** Enough to tell how often the run saves. */
const newestLookedAt = 4;
/** The search for a good save ends here. */
const mostLookedAt = 50;

/** The newest saves, those that the trainer names, and the verified ones down to one that is beyond doubt. */
function statNewest(entries: Entry[], trackers: Tracker[], place: Place): Save[] {
	const numbered = entries.filter(({kind}) => kind !== 'other');
	const highestFirst = numbered.toSorted((a, b) => (a.number ?? 0) - (b.number ?? 0)).toReversed();
	const liveFirst = highestFirst.slice(indexOfLastWritten(highestFirst, place.root));
	const wanted = new Set([
		...entries.filter(entry => entry.kind === 'other' || trackers.some(tracker => isNamedBy(tracker, entry))),
		...highestFirst.slice(0, newestLookedAt),
		...liveFirst.slice(0, newestLookedAt),
	]);
	const saves = new Map([...wanted].map(entry => [entry, statSave(entry, place)]));
	// A change to an old save can make it seem the last written, so a good save is sought from both ends.
	for (const candidates of [highestFirst, liveFirst]) {
		for (const entry of candidates.slice(0, mostLookedAt)) {
			const save = saves.get(entry) ?? (readLastVerdict(realPathOf(entry, place)) && statSave(entry, place));
			saves.set(entry, save);
			// Beyond the newest few, weights only will do, since the whole run may be without optimizer state.
			const willDo = save?.verdict?.status === 'ok' && (isResumable(save) !== false || !wanted.has(entry));
			if (willDo && !needsReference({save})) {
				break;
			}
		}
	}

	return [...saves.values()].filter(save => save !== undefined);
}

/** By one stat of each. It is 0, the highest step, unless the run may have been restarted from an earlier one. */
function indexOfLastWritten(highestFirst: Entry[], root: string): number {
	const times = capabilitiesOf(root).hasDirectoryTimes
		? highestFirst.map(({path}) => statOf(path)?.modifiedAt ?? 0)
		: [];
	const lastTime = times.toSorted((a, b) => a - b).at(-1) ?? 0;
	return Math.max(0, times.findIndex(time => time >= lastTime - sameTimeMilliseconds));
}
