import type {WatchedSave} from './scanner.js';

// The work is counted in files, since one save may have thousands and each is a request to the file server.
const firstLookFiles = 2000;
const mostFirstLooks = 100;
const secondLookFiles = 50;
const restPerFileMilliseconds = 30;
const recentMilliseconds = 15_000;
const abandonedMilliseconds = 600_000;

/** Chooses the saves that a scan looks at: whatever is new or changing, the newest three, and a few of the rest in turn. */
export class ScanSchedule {
	private turn = 0;
	private credit = 0;

	/** `saves` run from oldest to newest, and `hints` are names that events have mentioned. */
	due(saves: WatchedSave[], hints: Set<string>, now: number): Set<WatchedSave> {
		const files = Math.max(0, ...saves.slice(-3).map(save => save.fileSummary?.fileCount ?? 0)) || firstLookFiles;
		const firstLooks = Math.max(3, Math.min(mostFirstLooks, Math.floor(firstLookFiles / files)));
		return new Set([
			...saves.filter(save => save.surveyedAt === 0).slice(-firstLooks),
			...saves.filter(save => hints.has(save.name) || (save.isFresh && (save.surveyedAt === 0 || now - save.changedAt < recentMilliseconds))),
			...saves.slice(-3).filter(save => !isSettled(save, now) || now - save.surveyedAt >= filesOf(save) * restPerFileMilliseconds),
			...this.inTurn(saves),
		]);
	}

	private inTurn(saves: WatchedSave[]): WatchedSave[] {
		const chosen: WatchedSave[] = [];
		this.credit = Math.min(secondLookFiles, this.credit + secondLookFiles);
		while (this.credit > 0 && chosen.length < Math.min(10, saves.length)) {
			chosen.push(saves[this.turn++ % saves.length]!);
			this.credit -= filesOf(chosen.at(-1)!);
		}

		return chosen;
	}
}

const filesOf = ({fileSummary}: WatchedSave): number => Math.max(1, fileSummary?.fileCount ?? 1);
const isSettled = ({verdict, changedAt}: WatchedSave, now: number): boolean => verdict !== undefined || now - changedAt > abandonedMilliseconds;
