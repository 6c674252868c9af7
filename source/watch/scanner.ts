import fs from 'node:fs/promises';
import {messageOf} from '../checkpoint/errors.js';
import {listEntries} from '../runs/entries.js';
import {findRoot, whyUnreadable} from '../runs/root.js';
import {
	type SaveMetadata, type Save, compareSaves, isListed, storedVerdictOf,
} from '../runs/save.js';
import {summariseFiles} from '../trainers/file-summary.js';
import {type Tracker, readTrackers} from '../trainers/trackers.js';
import {Describer} from './describer.js';
import {ScanSchedule} from './scan-schedule.js';

export type WatchedSave = Save & {
	/** It arrived or changed while we watched. */
	isFresh: boolean;
	/** The stamp that its metadata were read at, and when. */
	described?: {stamp: string | undefined; time: number};
	surveyedAt: number;
	grewAt?: number;
};

/** Keeps a picture of a run directory true. A scan is idempotent, and costs little when nothing has changed. */
export class Scanner {
	root: string;
	/** Why the root cannot be listed. */
	problem: string | undefined;
	/** Oldest first. Some may yet turn out not to be checkpoints. */
	saves: WatchedSave[] = [];
	trackers: Tracker[] = [];
	hasScanned = false;
	/** Names that events have mentioned since the last scan. */
	readonly hints = new Set<string>();
	private byName = new Map<string, WatchedSave>();
	private readonly directory: string;
	private readonly hooks: {onChange: () => void; onRemove: (save: WatchedSave) => void};
	private readonly describers = [true, false].map(isUrgent => new Describer<WatchedSave>(isUrgent, (save, stamp, metadata) => {
		void this.learn(save, stamp, metadata);
	}));

	private readonly rota = new ScanSchedule();
	private isStopped = false;

	constructor(directory: string, hooks: Scanner['hooks']) {
		this.directory = directory;
		this.root = directory;
		this.hooks = hooks;
	}

	/** Whether some saves have not had their first look yet. */
	get hasBacklog(): boolean {
		return this.saves.some(save => save.surveyedAt === 0);
	}

	async scan(): Promise<void> {
		const hints = new Set(this.hints);
		this.hints.clear();
		// Trackers are written after what they name, so reading them first never finds one that names nothing.
		const root = await findRoot(this.directory);
		const trackers = await readTrackers(root).catch(() => []);
		await this.list(root);
		this.trackers = trackers;
		if (!this.hasScanned) {
			this.hasScanned = true;
			this.hooks.onChange();
		}

		await Promise.all([...this.rota.due(this.saves, hints, Date.now())].map(async save => this.look(save)));
		this.saves.sort(compareSaves);
		this.describeNext();
		this.hooks.onChange();
	}

	async stop(): Promise<void> {
		this.isStopped = true;
		await Promise.all(this.describers.map(async describer => describer.stop()));
	}

	private async list(root: string): Promise<void> {
		const known = root === this.root ? this.byName : new Map<string, WatchedSave>();
		let problem: string | undefined;
		const entries = await listEntries(root, known).catch((error: unknown) => {
			problem = whyUnreadable(error);
			return [];
		});
		Object.assign(this, {root, problem});
		if (entries.length === this.saves.length && entries.every(entry => entry === known.get(entry.name))) {
			return;
		}

		const before = this.saves;
		this.byName = new Map(entries.map(entry => {
			const save = known.get(entry.name);
			const isSame = save?.path === entry.path && save.isLink === entry.isLink;
			return [entry.name, isSame
				? save
				: {
					...entry, isFresh: this.hasScanned, changedAt: 0, surveyedAt: 0,
				}];
		}));
		this.saves = [...this.byName.values()].toSorted(compareSaves);
		for (const save of before.filter(save => this.byName.get(save.name) !== save)) {
			this.hooks.onRemove(save);
		}
	}

	private async look(save: WatchedSave): Promise<void> {
		const now = Date.now();
		const before = save.fileSummary;
		const isFirst = save.surveyedAt === 0;
		save.surveyedAt = now;
		try {
			const fileSummary = isListed(save) ? await summariseFiles(save.path) : await glance(save.path);
			if (fileSummary && fileSummary.stamp !== before?.stamp) {
				// Our own clock times what we see happen, since a file server's may be off.
				const isNews = isFirst ? save.isFresh : before?.fileCount !== -1 || fileSummary.fileCount === -1;
				Object.assign(save, {
					fileSummary, verdict: undefined, isFresh: save.isFresh || isNews, changedAt: isNews ? now : Math.min(now, fileSummary.modifiedAt),
				});
				save.grewAt = fileSummary.bytes > (before?.bytes ?? 0) ? save.changedAt : save.grewAt;
			}
		} catch (error) {
			Object.assign(save, {
				fileSummary: undefined, verdict: undefined, described: undefined, metadata: {sources: [], error: messageOf(error)},
			});
		}

		await this.recall(save);
	}

	// Another ckptop may have verified it meanwhile. Damage that we saw ourselves stands, in case it could not be stored.
	private async recall(save: WatchedSave): Promise<void> {
		const {fileSummary} = save;
		const stored = isDescribed(save) ? await storedVerdictOf(save).catch(() => undefined) : undefined;
		if (stored && save.fileSummary === fileSummary && (save.verdict?.status ?? 'ok') === 'ok') {
			save.verdict = stored;
		}
	}

	// Arrivals have a child of their own, so that they never wait behind the first reading of a long run.
	private describeNext(): void {
		const now = Date.now();
		const wanted = this.saves.filter(save => needsFacts(save, now) && !this.describers.some(({pending}) => pending.has(save))).toReversed();
		const newest = new Set(this.saves.slice(-3));
		const urgent = wanted.filter(save => save.isFresh || newest.has(save)).slice(0, 20);
		const backlog = wanted.filter(save => !urgent.includes(save)).slice(0, 500);
		for (const [index, batch] of [urgent, backlog].entries()) {
			const describer = this.describers[index]!;
			if (batch.length > 0 && !describer.isBusy && !this.isStopped) {
				void describer.describe(batch).then(() => {
					this.describeNext();
				});
			}
		}
	}

	private async learn(save: WatchedSave, stamp: string | undefined, metadata: SaveMetadata): Promise<void> {
		const wasListed = isListed(save);
		const learnt = {...save, metadata, described: {stamp, time: Date.now()}};
		// With its verdict in the same instant, or it would be queued for a verification that it has had.
		save.described = {stamp: undefined, time: Infinity};
		await this.recall(learnt);
		Object.assign(save, {metadata, described: learnt.described, verdict: save.fileSummary === learnt.fileSummary ? save.verdict ?? learnt.verdict : undefined});
		if (!wasListed && isListed(save)) {
			await this.look(save);
			this.describeNext();
		}

		this.hooks.onChange();
	}
}

/** Whether its metadata are those of its files as they are now. */
export const isDescribed = (save: WatchedSave): boolean => save.fileSummary !== undefined && save.described?.stamp === save.fileSummary.stamp;

function needsFacts(save: WatchedSave, now: number): boolean {
	if (!save.fileSummary || save.described?.time === Infinity) {
		return false;
	}

	const age = now - (save.described?.time ?? 0);
	if (isDescribed(save)) {
		// An error may pass, and a new directory may fill below its top. Ask again, ever less often.
		const mayChange = isListed(save) ? save.metadata?.error !== undefined : save.isFresh;
		return mayChange && age > Math.max(5000, (now - save.changedAt) / 2);
	}

	// While the files still grow, reading them at every scan would only take processor time from the trainer.
	return save.surveyedAt > save.changedAt || age > 2000;
}

// What is not known to be a checkpoint may be a vast tree of logs, so only its top is looked at.
async function glance(target: string): Promise<Save['fileSummary']> {
	const {mtimeMs, size, ino} = await fs.stat(target);
	return {
		stamp: `${ino} ${size} ${mtimeMs}`, copyStamp: '', bytes: 0, modifiedAt: mtimeMs, ranks: 0, markers: [], fileCount: -1, links: [],
	};
}
