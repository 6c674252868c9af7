import {listEntries} from '../runs/entries.js';
import {findRoot, whyUnreadable} from '../runs/root.js';
import {compareSaves} from '../runs/save.js';
import {type Tracker, readTrackers} from '../trainers/trackers.js';
import {ScanSchedule} from './scan-schedule.js';
import {WatchedSave} from './watched-save.js';

export type ScannerOptions = {
	/** The run appeared while we watched, so even its first saves are new arrivals. */
	isFresh: boolean;
	onRemove: (watched: WatchedSave) => void;
};

/** Keeps track of the entries of one run directory. A scan costs little when nothing has changed. */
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
	private readonly schedule = new ScanSchedule();
	private hasListed = false;

	constructor(directory: string, options: ScannerOptions) {
		this.directory = directory;
		this.root = directory;
		this.options = options;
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
		const known = new Map(root === this.root ? this.saves.map(watched => [watched.save.name, watched]) : []);
		let problem: string | undefined;
		const entries = await listEntries(root, name => known.get(name)?.save).catch((error: unknown) => {
			problem = whyUnreadable(error);
			return [];
		});

		const isFresh = this.hasListed || this.options.isFresh;
		const present = new Set(entries.map(entry => {
			const watched = known.get(entry.name);
			const isSame = watched?.save.path === entry.path && watched.save.isLink === entry.isLink;
			return isSame ? watched : new WatchedSave(entry, isFresh);
		}));
		const removed = this.saves.filter(watched => !present.has(watched));
		this.root = root;
		this.problem = problem;
		this.trackers = trackers;
		this.hasListed = true;
		if (removed.length > 0 || present.size !== this.saves.length) {
			this.saves = [...present];
			this.sort();
		}

		for (const watched of removed) {
			this.options.onRemove(watched);
		}
	}

	/** Looks into the saves that are due. */
	async scan(): Promise<void> {
		const due = this.schedule.due(this.saves, this.hints, Date.now());
		this.hints.clear();
		await Promise.all([...due].map(async watched => watched.scan()));
	}

	/** A save's place can change when its metadata gives its step. */
	sort(): void {
		this.saves.sort((a, b) => compareSaves(a.save, b.save));
	}
}
