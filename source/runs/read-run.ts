// Reads a run once, for a command. The watcher keeps its own picture up to date instead.
import {messageOf} from '../core/errors.js';
import {realPath} from '../storage/files.js';
import {dirname} from '../storage/location.js';
import {summariseFilesSync} from '../saves/file-summary.js';
import {readTrackers} from '../saves/trackers.js';
import {readVerdictSync} from './ledger/records.js';
import {MetricLog} from './ledger/metrics.js';
import {readListing, writeListing} from './ledger/listings.js';
import {type AssessOptions, type Assessment, assessRun} from './assess.js';
import {type Entry, listEntries} from './entries.js';
import type {MetricChoice} from './ranking.js';
import type {Row} from './rows.js';
import {type Save, type SaveMetadata, changeTimeOf, isListed, saveMetadataSchema} from './save.js';
import {locateSave, readSaveMetadata} from './save-metadata.js';
import {statusOf} from './status.js';

export type RunOptions = MetricChoice & {
	/** In seconds. */
	stallAfter?: number;
	/** Leaves the metadata of numbered saves unread until `readMetadata` asks, since a long run has thousands. */
	isLazy?: boolean;
};

/** Below this, a run's metadata is read afresh each time. */
const fewestSavesCached = 50;

/** A run as it was when it was opened. Its rows keep their identity as more is learnt of them. */
export class Run implements Assessment {
	readonly root: string;
	rows: Row[];
	timelines: Row[][] = [];
	orderNote: string | undefined;
	metric: Assessment['metric'];
	readonly trackers: AssessOptions['trackers'];
	private readonly options: RunOptions & Omit<AssessOptions, 'now'>;

	constructor(root: string, saves: Save[], options: Run['options']) {
		this.root = root;
		this.rows = saves.map(save => ({save, status: 'unchecked'}));
		this.trackers = options.trackers;
		this.options = options;
		this.reassess();
	}

	/** Call it after a save has been given a verdict. */
	reassess(): void {
		const now = Date.now();
		for (const row of this.rows) {
			row.status = statusOf(row.save, now, this.options.stallAfter);
		}

		const {rows, timelines, orderNote, metric} = assessRun(this.rows, {...this.options, now});
		this.rows = rows.filter(({save}) => !save.metadata || isListed(save));
		this.timelines = timelines;
		this.orderNote = orderNote;
		this.metric = metric;
	}

	readMetadata(rows: Row[]): void {
		for (const {save} of rows.filter(row => !row.save.metadata)) {
			setMetadata(save, readSaveMetadata(save));
		}

		this.reassess();
	}
}

export async function openRun(root: string, options: RunOptions = {}): Promise<Run> {
	const trackers = await readTrackers(root);
	const entries = await listEntries(root);
	const realRoot = realPath(root);
	const cached = entries.length >= fewestSavesCached ? readListing(realRoot, saveMetadataSchema) : undefined;
	const keyOf = ({name, fileSummary}: Save): string => `${name}/${fileSummary?.stamp}`;

	const saves = entries.flatMap(entry => statSave(entry, root, realRoot) ?? []);
	let hasNewMetadata = false;
	for (const save of saves.filter(({metadata}) => !metadata)) {
		const known = cached?.get(keyOf(save));
		if (known) {
			setMetadata(save, known);
		} else if (!options.isLazy || save.number === undefined) {
			// It is read after the files were listed, so it is no older than their stamp.
			setMetadata(save, readSaveMetadata(save));
			hasNewMetadata ||= isWorthCaching(save);
		}
	}

	if (cached && hasNewMetadata) {
		const worthCaching = saves.filter(save => isWorthCaching(save));
		await writeListing(realRoot, new Map(worthCaching.map(save => [keyOf(save), save.metadata])));
	}

	const listed = saves.filter(save => !save.metadata || isListed(save));
	return new Run(root, listed, {...options, trackers, metricLog: await MetricLog.read(realRoot)});
}

/** An error may be temporary, and need not change any file when it ends. */
const isWorthCaching = ({metadata}: Save): boolean => metadata !== undefined && metadata.error === undefined;

function setMetadata(save: Save, metadata: SaveMetadata): void {
	save.metadata = metadata;
	save.verdict ??= metadata.earlierVerdict;
}

/** Resolves an entry's symbolic links, with no call to the filesystem unless it is a link itself. */
export function realPathOf({path, isLink}: Entry, root: string, realRoot: string): string {
	return isLink ? realPath(path) : realRoot + path.slice(root.length);
}

/** The save's files and stored verdict, without opening any file. Undefined if it has gone or is no checkpoint. */
export function statSave(entry: Entry, root: string, realRoot: string): Save | undefined {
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

		const verdict = readVerdictSync(realPathOf(entry, root, realRoot), fileSummary.stamp);
		return {...entry, fileSummary, verdict, changedAt: changeTimeOf(fileSummary, Date.now())};
	} catch (error) {
		return {...entry, changedAt: 0, metadata: {sources: [], error: messageOf(error)}};
	}
}

/** One save with its metadata. Undefined if it has gone or is no checkpoint. */
export async function loadSave(entry: Entry): Promise<Save | undefined> {
	const root = dirname(entry.path);
	const save = statSave(entry, root, realPath(root));
	if (save && !save.metadata) {
		setMetadata(save, readSaveMetadata(save));
	}

	return save && isListed(save) ? save : undefined;
}
