// Decides when each run's duties are reviewed, and sums them up for the watcher.
import {messageOf} from '../../core/errors.js';
import {openLedger} from '../../runs/ledger/open.js';
import {isUnreadable} from '../../runs/save.js';
import {dirname} from '../../storage/location.js';
import type {OwedSummary} from '../watch.js';
import type {WatchedRun} from '../watched-run.js';
import type {WatchedSave} from '../watched-save.js';
import type {DutyHost} from './duty.js';
import {hasDuties} from './options.js';
import {RunDuties, type RunSighting} from './run-duties.js';

type Entry = {
	watched: WatchedRun;
	sweepName: string | undefined;
	duties?: RunDuties;
	sighting: RunSighting;
	/** What the last review went by, and when it began. Undefined if another is due at once. */
	reviewed?: RunSighting & {time: number};
	isBeingReviewed: boolean;
};

const milliseconds = {whileActive: 1000, whileQuiet: 30_000, betweenSameAlerts: 60_000};

export class DutyScheduler {
	private readonly host: DutyHost;
	private readonly onReviewed: () => void;
	/** By the run's root. One that has left a sweep stays, since its holds may still have duties. */
	private readonly entries = new Map<string, Entry>();
	private unverified = new Set<string>();

	constructor(host: DutyHost, onReviewed: () => void) {
		const alertedAt = new Map<string, number>();
		this.host = {
			...host,
			// Each review finds a standing condition again, and each alert leads to a review.
			alert(alert, how) {
				if (Date.now() - (alertedAt.get(alert.key) ?? 0) > milliseconds.betweenSameAlerts) {
					alertedAt.set(alert.key, Date.now());
					host.alert(alert, how);
				}
			},
		};
		this.onReviewed = onReviewed;
	}

	/** Whether all has been done that can be. */
	get isIdle(): boolean {
		return [...this.entries.values()].every(entry =>
			!entry.isBeingReviewed && entry.sighting.isComplete && !hasNews(entry) && !entry.duties?.isBusy);
	}

	get owed(): OwedSummary[] {
		const tasks = this.runs.flatMap(({open, dispatcher: {done}}) =>
			open.filter(({id, perform}) => perform && !done.has(id)));
		return tasks.map(({rule: {label}, save: {row}, failure}) =>
			({label, name: row.save.name, path: row.save.path, failure}));
	}

	/** Whether a duty waits for the verdict on a save in the run. */
	readonly awaitsVerdict = (savePath: string): boolean => this.unverified.has(savePath);

	/** Takes the runs' newest snapshots. */
	advance(runs: WatchedRun[], {isSweep}: {isSweep: boolean}): void {
		for (const watched of runs.filter(({snapshot, scannedAt}) => snapshot && scannedAt > 0)) {
			const isComplete = watched.scanner.saves.every(({isFresh, scannedAt, save}) =>
				isFresh || (scannedAt > 0 && (save.metadata !== undefined || !save.fileSummary)));
			const sighting = {snapshot: watched.snapshot!, facts: watched.facts, isComplete};
			const entry = this.entries.get(sighting.snapshot.root) ?? {isBeingReviewed: false};
			const sweepName = isSweep ? watched.name : undefined;
			this.entries.set(sighting.snapshot.root, Object.assign(entry, {watched, sighting, sweepName}));
		}

		for (const [root, entry] of this.entries) {
			const hasLeft = !runs.includes(entry.watched) || entry.watched.snapshot?.root !== root;
			const rest = entry.duties?.isActive ? milliseconds.whileActive : milliseconds.whileQuiet;
			if (hasLeft && !entry.isBeingReviewed && !entry.duties?.isActive) {
				this.entries.delete(root);
				void entry.duties?.close({isHung: false});
			} else if (hasNews(entry) || Date.now() - entry.reviewed!.time > rest) {
				void this.review(entry);
			}
		}
	}

	/** A save that goes before its metadata has been read is in no ledger, so no review would miss it. */
	afterRemoval({save: {name, path, isInSeries, metadata}}: WatchedSave): void {
		const entry = this.entries.get(dirname(path));
		if (entry && hasDuties(this.host.options) && isInSeries && !metadata) {
			const {path: run, scanner} = entry.watched;
			if (scanner.problem === undefined) {
				const message = `${name} was gone before it could be read`;
				this.host.alert({kind: 'skipped', key: `unread ${path}`, message, run}, {isFailure: true});
			}
		}
	}

	/** False if the job was not one of a duty. */
	retry(jobId: number): boolean {
		const entry = [...this.entries.values()].find(({duties}) => duties?.dispatcher.retry(jobId));
		if (entry) {
			this.reviewSoon(entry);
		}

		return entry !== undefined;
	}

	async close(how: {isHung: boolean}): Promise<void> {
		await Promise.all(this.runs.map(async duties => duties.close(how)));
	}

	private get runs(): RunDuties[] {
		return [...this.entries.values()].flatMap(({duties}) => duties ?? []);
	}

	private reviewSoon(entry: Entry): void {
		entry.reviewed = undefined;
		void this.review(entry);
	}

	private async review(entry: Entry): Promise<void> {
		const {host} = this;
		if (entry.isBeingReviewed || host.signal.aborted) {
			return;
		}

		const {sighting, sweepName, watched: {path: runPath}} = entry;
		const {root} = sighting.snapshot;
		entry.isBeingReviewed = true;
		entry.reviewed = {...sighting, time: Date.now()};
		try {
			entry.duties ??= new RunDuties({host, ledger: await openLedger(root), root, runPath, sweepName}, {
				onChange: this.reviewSoon.bind(this, entry),
				hasOrphans: () => this.runs.some(({claims}) => claims.some(({isOrphan}) => isOrphan)),
			});
			await entry.duties.review(sighting);
			this.reportUnreadable(entry);
		} catch (error) {
			if (hasDuties(host.options)) {
				const message = `the duties of ${root} cannot be worked out: ${messageOf(error)}`;
				host.alert({kind: 'job', key: `duties ${root}`, message, run: runPath}, {isFailure: true});
			}
		}

		entry.isBeingReviewed = false;
		const before = this.unverified;
		const saves = this.runs.flatMap(({open}) => open.flatMap(({save, inputs = []}) => [save, ...inputs]));
		const unverified = saves.filter(({row, isFromHold}) => !row.save.verdict && !isFromHold);
		this.unverified = new Set(unverified.map(({row}) => row.save.path));
		if (hasNews(entry)) {
			await this.review(entry);
		} else if (host.options.once === true || [...this.unverified].some(path => !before.has(path))) {
			this.onReviewed();
		}
	}

	private reportUnreadable({sighting: {snapshot}}: Entry): void {
		for (const row of hasDuties(this.host.options) ? snapshot.rows.filter(({save}) => isUnreadable(save)) : []) {
			const message = `${row.save.name} cannot be read, so its duties wait: ${row.save.metadata?.error}`;
			const key = `unreadable ${row.save.path}`;
			this.host.alert({kind: 'job', key, message, row, run: snapshot.path}, {isFailure: true});
		}
	}
}

function hasNews({reviewed, sighting: {snapshot, isComplete}}: Entry): boolean {
	return reviewed?.isComplete !== isComplete
		|| reviewed.snapshot.rows !== snapshot.rows
		|| reviewed.snapshot.alerts !== snapshot.alerts;
}
