// Loads a run for a command. The watcher feeds `Run` from its own scans instead.
import pMap from 'p-map';
import {parseSaveName} from '../saves/names.js';
import {isNamedBy, readTrackers} from '../saves/trackers.js';
import {realPath} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import {type Entry, listEntries} from './entries.js';
import type {Ledger} from './ledger/ledger.js';
import {openLedger} from './ledger/open.js';
import {readListing, writeListing} from './ledger/listings.js';
import {Scores} from './ledger/scores.js';
import {runOf} from './retention/hold/place.js';
import {pinOriginOf, pathOfPin, readOutlivingPins, readPinsAround} from './retention/pins.js';
import {type Row, mainRows} from './rows.js';
import {type Save, type SaveMetadata, isListed, saveMetadataSchema} from './save.js';
import {readSaveMetadata} from './save-metadata.js';
import {OpenRun, type RunOptions, scoresOfSaves} from './open-run.js';
import {mostLookedAt, statNewest, statSave} from './stat-saves.js';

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

	await fillOrigins(saves, ledger.root);
	const pins = options.pins ? await loadPins(root, saves, options.keptDir) : [];
	const listed = [...saves, ...pins].filter(save => !save.metadata || isListed(save));
	const {metric, mode} = options;
	const scores = await scoresOfSaves(listed, ledger);
	const run = new OpenRun(listed, {root, trackers, metric, mode, scores}, ledger, options);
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

	// The live run's last saves are not the newest ones, which alone may have been read.
	if (run.log.rollbacks?.length) {
		await run.readMetadata(run.timelines.flatMap(timeline => timeline.slice(-mostLookedAt)));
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

/** What the trainer measured or logged for a save, and what was recorded for it, whose names are `recorded`. */
export type SaveScores = {metrics: Readonly<Record<string, number>>; recorded?: string[]};

/** The save may be a hold. */
export async function scoresOf({name, path, metadata, verdict}: Save, logs?: string[]): Promise<SaveScores> {
	const {identity} = metadata ?? {};
	const run = await openRun(runOf(realPath(path)), {scope: 'files', logs});
	const rows = run.rows.filter(({save}) => save.name === name);
	await run.readMetadata(rows);
	const inRun = rows.find(({save}) => save.metadata?.identity === identity);
	if (inRun !== undefined || identity === undefined) {
		const metrics = {...metadata?.metrics, ...inRun?.metrics};
		return {metrics, recorded: run.recordedMetrics.filter(metric => Object.hasOwn(metrics, metric))};
	}

	const scores = await Scores.read(run.ledger, run.ledger.relatives([identity]));
	const {logged, metrics = {}} = scores.of(identity, verdict?.signature);
	return {metrics: {...logged, ...metadata?.metrics, ...metrics}, recorded: Object.keys(metrics)};
}

/** The saves of a kept directory are pins, whose records have their scores on any machine. */
async function fillOrigins(saves: Save[], realRoot: string): Promise<void> {
	const pins = await readPinsAround(realRoot);
	const records = new Map(pins.map(pin => [pathOfPin(pin), pin.record]));
	for (const save of records.size > 0 ? saves : []) {
		const record = records.get(join(realRoot, save.name));
		save.origin = record && pinOriginOf(record);
	}
}

async function loadPins(root: string, saves: Save[], keptDirectory: string | undefined): Promise<Save[]> {
	const ownSeries = new Set(saves.filter(({isInSeries}) => isInSeries).map(({series}) => series));
	const pins = await readOutlivingPins(root, saves, keptDirectory);
	const loaded = await pMap(pins, async ({path, saveName, companions, step, metrics, origin}) => {
		const parsed = parseSaveName(saveName);
		const isInSeries = ownSeries.size > 0 ? ownSeries.has(parsed.series) : parsed.isExact;
		const pin = await loadSave({...parsed, name: basename(path), path, companions, isLink: false, isInSeries});
		const metadata = pin?.metadata && {step, ...pin.metadata, metrics: {...pin.metadata.metrics, ...metrics}};
		return pin && {...pin, metadata, origin, isPin: true};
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
