import {isDeepStrictEqual} from 'node:util';
import pMap from 'p-map';
import {entriesAmong, listRunChildren} from '../runs/entries.js';
import {sortByStep} from '../runs/order.js';
import {findRoot, whyUnreadable} from '../runs/root.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {type Tracker, readTrackers} from '../saves/trackers.js';
import {ScanSchedule} from './scan-schedule.js';
import {WatchedSave} from './watched-save.js';

export type ScannerOptions = {
	/** The run appeared while we watched, so even its first saves are new arrivals. */
	isFresh: boolean;
	checksStructureOnly: boolean;
	/** `wasRotated` is false if the whole run has gone out of sight, as when its volume is unmounted. */
	onRemove: (watched: WatchedSave, wasRotated: boolean) => void;
};

const savesAtOnce = 16;

/** Keeps track of the entries of one run's directory. A scan costs little when nothing has changed. */
export class Scanner {
	root: string;
	/** Why the root cannot be listed. */
	problem: string | undefined;
	/** Oldest first. Some may yet turn out not to be checkpoints. */
	saves: WatchedSave[] = [];
	trackers: Tracker[] = [];
	/** The names that filesystem events have mentioned since the last scan. */
	readonly hints = new Set<string>();
	private readonly directory: string;
	private readonly options: ScannerOptions;
	private readonly schedule: ScanSchedule;
	/** The last listing of the root, as text. */
	private listing: string | undefined;

	constructor(directory: string, options: ScannerOptions) {
		this.directory = directory;
		this.root = directory;
		this.options = options;
		this.schedule = new ScanSchedule({isBucket: capabilitiesOf(directory).isRemote});
	}

	/** Whether some saves have not been scanned yet. */
	get hasBacklog(): boolean {
		return this.saves.some(({scannedAt}) => scannedAt === 0);
	}

	/** Lists the run's entries, without looking into any of them. */
	async list(): Promise<void> {
		const root = await findRoot(this.directory);
		// A trainer writes its tracker after the save that it names. Read first, it never names a save not yet listed.
		const trackers = await readTrackers(root).catch(() => []);
		let children: DirectoryEntry[] = [];
		try {
			children = await listRunChildren(root);
			this.problem = undefined;
		} catch (error) {
			this.problem = whyUnreadable(error);
		}

		const isInSight = this.problem === undefined && root === this.root;
		this.root = root;
		this.trackers = isDeepStrictEqual(trackers, this.trackers) ? this.trackers : trackers;
		const listing = [root, ...children.map(({name, kind}) => `${kind} ${name}`)].join('\0');
		if (listing !== this.listing) {
			this.takeEntries(children, {areArrivals: this.listing !== undefined || this.options.isFresh, isInSight});
			this.listing = listing;
		}
	}

	/** Looks into the saves that are due. */
	async scan(): Promise<void> {
		const due = this.schedule.due(this.saves, this.hints, Date.now());
		this.hints.clear();
		await pMap([...due].toReversed(), async watched => watched.scan(), {concurrency: savesAtOnce});
	}

	/** Takes over the order of the rows, which knows the saves' steps. Entries that are not listed come first. */
	putInOrder(listed: WatchedSave[]): void {
		const isListed = new Set(listed);
		this.saves = [...this.saves.filter(watched => !isListed.has(watched)), ...listed];
	}

	private takeEntries(
		children: DirectoryEntry[],
		{areArrivals, isInSight}: {areArrivals: boolean; isInSight: boolean},
	): void {
		const {checksStructureOnly, onRemove} = this.options;
		const known = new Map(this.saves.map(watched => [watched.save.path, watched]));
		const present = entriesAmong(this.root, children).map(entry => {
			const watched = known.get(entry.path);
			if (watched?.save.isLink !== entry.isLink) {
				return new WatchedSave(entry, {isFresh: areArrivals, checksStructureOnly});
			}

			known.delete(entry.path);
			if (watched.updateEntry(entry)) {
				this.hints.add(entry.name);
			}

			return watched;
		});
		this.saves = sortByStep(present);
		for (const removed of known.values()) {
			onRemove(removed, isInSight);
		}
	}
}
