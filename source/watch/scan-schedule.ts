import type {WatchedSave} from './watched-save.js';

// The budgets count files, since one save may have thousands and each is a request to the file server.
const firstScanFiles = 2000;
const rescanFiles = 50;
const mostFirstScans = 100;
const mostRescans = 10;
const newestCount = 3;
const milliseconds = {
	/** The wait between two scans of a finished save, for each of its files. */
	restPerFile: 30,
	/** A save that changed this recently is scanned every time. */
	recent: 15_000,
	/** A save with no verdict that has been still for this long is treated as finished. */
	abandoned: 600_000,
	/** In a bucket, looking into a finished save can cost a request. */
	restInBucket: 600_000,
};

/** Chooses the saves to scan: whatever is new or changing, the newest three, and a few of the rest in turn. */
export class ScanSchedule {
	private turn = 0;
	/** The files that the rest may still use. It goes negative after a wide save, and recovers with each scan. */
	private fileBudget = 0;
	private readonly isBucket: boolean;

	constructor({isBucket = false} = {}) {
		this.isBucket = isBucket;
	}

	/** `saves` run from oldest to newest, and `hints` are the names that filesystem events have mentioned. */
	due(saves: WatchedSave[], hints: ReadonlySet<string>, now: number): Set<WatchedSave> {
		const newest = saves.slice(-newestCount);
		const filesPerSave = Math.max(0, ...newest.map(({save}) => save.fileSummary?.fileCount ?? 0)) || firstScanFiles;
		const firstScans = Math.max(newestCount, Math.min(mostFirstScans, Math.floor(firstScanFiles / filesPerSave)));
		const rechecks = [...newest.filter(watched => hasRested(watched, now)), ...this.nextInTurn(saves)];
		return new Set([
			...saves.filter(({scannedAt}) => scannedAt === 0).slice(-firstScans),
			...saves.filter(watched => hints.has(watched.save.name) || isChanging(watched, now)),
			...newest.filter(watched => !isSettled(watched, now)),
			...rechecks.filter(({scannedAt}) => !this.isBucket || now - scannedAt > milliseconds.restInBucket),
		]);
	}

	private nextInTurn(saves: WatchedSave[]): WatchedSave[] {
		const chosen: WatchedSave[] = [];
		this.fileBudget = Math.min(rescanFiles, this.fileBudget + rescanFiles);
		while (this.fileBudget > 0 && chosen.length < Math.min(mostRescans, saves.length)) {
			const next = saves[this.turn++ % saves.length]!;
			chosen.push(next);
			this.fileBudget -= fileCountOf(next);
		}

		return chosen;
	}
}

const fileCountOf = ({save}: WatchedSave): number => Math.max(1, save.fileSummary?.fileCount ?? 1);

function isChanging({isFresh, scannedAt, save}: WatchedSave, now: number): boolean {
	return isFresh && (scannedAt === 0 || now - save.changedAt < milliseconds.recent);
}

function isSettled({save}: WatchedSave, now: number): boolean {
	return save.verdict !== undefined || now - save.changedAt > milliseconds.abandoned;
}

function hasRested(watched: WatchedSave, now: number): boolean {
	return now - watched.scannedAt >= fileCountOf(watched) * milliseconds.restPerFile;
}
