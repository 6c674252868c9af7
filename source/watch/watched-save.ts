import {isDeepStrictEqual} from 'node:util';
import {messageOf} from '../core/errors.js';
import type {Entry} from '../runs/entries.js';
import {type Save, type SaveMetadata, changeTimeOf, isListed} from '../runs/save.js';
import {type Status, statusOf} from '../runs/status.js';
import {type StoredVerdict, readVerdict} from '../runs/ledger/verdicts.js';
import {statAsync} from '../storage/async-files.js';
import {type FileSummary, summariseFiles} from '../saves/file-summary.js';

const milliseconds = {
	/** The shortest wait before metadata that could not be read is tried again. */
	retry: 5000,
	/** How often the metadata of a save that is still growing is read. */
	whileGrowing: 2000,
};

/** Follows one entry of a run as its files change. */
export class WatchedSave {
	/** What is known of it now. The object is replaced, never changed. */
	save: Save;
	/** It arrived or changed while we watched. */
	isFresh: boolean;
	/** When its files were last listed; 0 before the first time. */
	scannedAt = 0;
	grewAt: number | undefined;
	/** A child process is reading its metadata. */
	isBeingRead = false;
	/** The stamp of its files when its metadata was read, and the time of that. */
	private metadataRead: {stamp: string | undefined; time: number} | undefined;
	private readonly checksStructureOnly: boolean;

	constructor(entry: Entry, {isFresh, checksStructureOnly}: {isFresh: boolean; checksStructureOnly: boolean}) {
		this.save = {...entry, changedAt: 0};
		this.isFresh = isFresh;
		this.checksStructureOnly = checksStructureOnly;
	}

	get stamp(): string | undefined {
		return this.save.fileSummary?.stamp;
	}

	/** Whether its metadata was read from the files as they are now. */
	get hasCurrentMetadata(): boolean {
		return this.stamp !== undefined && this.metadataRead?.stamp === this.stamp;
	}

	status(now: number, stallSeconds: number): Status {
		const isUnreadable = this.save.metadata?.error !== undefined && !this.save.fileSummary;
		if (this.hasCurrentMetadata || isUnreadable) {
			return statusOf(this.save, now, stallSeconds);
		}

		// Until the metadata has been read, all that is known is whether the files are changing.
		return this.isFresh ? 'writing' : 'unchecked';
	}

	needsMetadata(now: number): boolean {
		const {save} = this;
		if (!save.fileSummary || this.isBeingRead) {
			return false;
		}

		const age = now - (this.metadataRead?.time ?? 0);
		if (this.hasCurrentMetadata) {
			// An error may be temporary, and a new directory may fill below its top level. Retry, ever less often.
			const mayChange = isListed(save) ? save.metadata?.error !== undefined : this.isFresh;
			return mayChange && age > Math.max(milliseconds.retry, (now - save.changedAt) / 2);
		}

		// Reading a growing save at every scan would only take CPU time from the trainer.
		const hasStoppedGrowing = this.scannedAt > save.changedAt;
		return hasStoppedGrowing || age > milliseconds.whileGrowing;
	}

	/** What an entry is depends on its neighbours' names. Returns whether that has changed. */
	updateEntry({isInSeries, companions}: Entry): boolean {
		const hasChanged = isInSeries !== this.save.isInSeries || !isDeepStrictEqual(companions, this.save.companions);
		if (hasChanged) {
			this.save = {...this.save, isInSeries, companions};
		}

		return hasChanged;
	}

	/** Lists its files, and takes up any verdict that another ckptop has stored meanwhile. */
	async scan(): Promise<void> {
		const isFirstScan = this.scannedAt === 0;
		const now = Date.now();
		this.scannedAt = now;
		try {
			const {path, companions, isInSeries} = this.save;
			const isCheckpoint = isInSeries || isListed(this.save);
			const fileSummary = isCheckpoint ? await summariseFiles(path, companions) : await summariseTop(path);
			if (fileSummary && fileSummary.stamp !== this.stamp) {
				this.recordChange(fileSummary, isFirstScan, now);
			}
		} catch (error) {
			this.metadataRead = undefined;
			const metadata = {sources: [], error: messageOf(error), isUnreadable: true};
			this.save = {...this.save, fileSummary: undefined, verdict: undefined, metadata};
		}

		if (this.hasCurrentMetadata) {
			const {stamp} = this;
			this.adoptVerdict(stamp, await this.storedVerdict(stamp));
		}
	}

	/** `stamp` is that of the files when the reading began. */
	async setMetadata(stamp: string | undefined, metadata: SaveMetadata): Promise<void> {
		const wasListed = isListed(this.save);
		// Both are set in the same tick, or a save with a stored verdict would be queued for verification in between.
		const verdict = await this.storedVerdict(stamp);
		this.save = {...this.save, metadata};
		this.metadataRead = {stamp, time: Date.now()};
		this.adoptVerdict(stamp, verdict ?? (this.checksStructureOnly ? structuralVerdict(this.save) : undefined));
		if (!wasListed && isListed(this.save)) {
			await this.scan();
		}
	}

	/** Takes the result of a verification. Its stored form is preferred, since that also lists the dead tensors. */
	async takeVerdict(stamp: string | undefined, verdict: StoredVerdict | undefined): Promise<void> {
		const stored = await this.storedVerdict(stamp);
		if (stamp === this.stamp) {
			this.save = {...this.save, verdict: stored?.status === verdict?.status ? stored : verdict};
		}
	}

	private async storedVerdict(stamp: string | undefined): Promise<StoredVerdict | undefined> {
		return readVerdict(this.save.path, stamp).catch(() => undefined);
	}

	private recordChange(fileSummary: FileSummary, isFirstScan: boolean, now: number): void {
		const before = this.save.fileSummary;
		const isFirstFullListing = isTopOnly(before) && !isTopOnly(fileSummary);
		const sawChange = isFirstScan ? this.isFresh : !isFirstFullListing;
		// A change that we saw is timed by our own clock, since a file server's may be off.
		const changedAt = sawChange ? now : Math.min(now, changeTimeOf(fileSummary, now));
		this.save = {...this.save, fileSummary, verdict: undefined, changedAt};
		this.isFresh ||= sawChange;
		if (fileSummary.bytes > (before?.bytes ?? 0)) {
			this.grewAt = changedAt;
		}
	}

	// Damage that we found ourselves is not replaced by a stored verdict, since storing ours may have failed.
	private adoptVerdict(stamp: string | undefined, stored: StoredVerdict | undefined): void {
		const {verdict} = this.save;
		const isDamaged = verdict !== undefined && verdict.status !== 'ok';
		if (stored && stamp === this.stamp && !isDamaged && !isDeepStrictEqual(stored, verdict)) {
			this.save = {...this.save, verdict: stored};
		}
	}
}

const isTopOnly = (fileSummary: FileSummary | undefined): boolean => fileSummary?.fileCount === -1;

// An entry that is not known to be a checkpoint may be a vast tree of logs, so only its top is looked at.
async function summariseTop(path: string): Promise<FileSummary | undefined> {
	const stats = await statAsync(path);
	return stats && {
		stamp: stats.version,
		copyStamp: '',
		bytes: 0,
		modifiedAt: stats.modifiedAt,
		writtenAt: stats.modifiedAt,
		startedAt: stats.modifiedAt,
		ranks: 0,
		names: [],
		fileCount: -1,
	};
}

/** What `verify --quick` would say of a save whose metadata shows no problem. */
function structuralVerdict({path, metadata}: Save): StoredVerdict | undefined {
	if (metadata?.format === undefined || (metadata.problem ?? metadata.error) !== undefined) {
		return undefined;
	}

	return {
		path,
		status: 'ok',
		evidence: 'structure',
		warnings: ['Only its structure was checked, and none of its tensors was read.'],
		problems: [],
		world_size: metadata.worldSize ?? null,
		norm: null,
		signature: null,
	};
}
