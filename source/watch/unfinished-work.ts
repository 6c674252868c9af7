// Finds what earlier panes and commands have left of the watched directory: jobs that still run, and kept work.
import {isDeepStrictEqual} from 'node:util';
import {type KeptWork, keptMilliseconds, keptWorkIn, removeKeptWork, spaceTakenBy} from '../output/kept-work.js';
import {isJobOf, jobRecordFiles} from '../runs/ledger/job-records.js';
import {homesOfKeptWork, keptWorkFrom} from '../runs/unfinished.js';
import {followedJob} from './jobs/follow.js';
import {type AddedJob, hasEnded} from './jobs/job.js';
import type {JobQueue} from './jobs/queue.js';
import {type JobRecord, discardJobRecord, readJobRecord} from './jobs/records.js';
import type {WatcherOptions} from './watch.js';

type Host = {
	options: WatcherOptions;
	queue: JobQueue;
	/** The runs whose next save would not fit. */
	rootsWithoutRoom: () => string[];
	onChange: () => void;
	onRemoved: (message: string) => void;
};

const milliseconds = {betweenLooks: 2000, betweenLooksForKeptWork: 10_000};

export class UnfinishedWork {
	kept: readonly KeptWork[] = [];
	private readonly host: Host;
	/** The records that need not be read again, and whether this pane has shown their job's end. */
	private readonly known = new Map<string, {isSpent: boolean}>();
	/** The latest job that is followed for each duty, until the duty adopts it. */
	private readonly ofDuties = new Map<string, AddedJob>();
	private isStopped = false;
	private timer: NodeJS.Timeout | undefined;
	private isLooking = false;
	private keptDueAt = 0;

	constructor(host: Host) {
		this.host = host;
	}

	start(): void {
		this.timer = setInterval(this.look.bind(this), milliseconds.betweenLooks).unref();
		this.look();
	}

	/** Until now, a second pane could still learn how the jobs ended. */
	async stop(): Promise<void> {
		clearInterval(this.timer);
		this.isStopped = true;
		await Promise.all([...this.known].map(async ([file, {isSpent}]) => isSpent && discardJobRecord(file)));
	}

	/** The job that an earlier pane started for a duty whose claim this watcher now has. It may have ended since. */
	async adopt(duty: string): Promise<AddedJob | undefined> {
		await this.followJobs(duty).catch(() => undefined);
		const job = this.ofDuties.get(duty);
		this.ofDuties.delete(duty);
		return job;
	}

	/** Call when a job may have taken, or left, kept work. */
	lookSoon(): void {
		this.keptDueAt = 0;
	}

	async discard(work: KeptWork): Promise<void> {
		await removeKeptWork(work, 'it was not wanted');
		this.lookSoon();
		this.look();
	}

	// A filesystem that hangs holds up one look, and no more are begun.
	private look(): void {
		if (this.isLooking) {
			return;
		}

		this.isLooking = true;
		void this.followJobs().then(async () => this.findKeptWork()).catch(() => undefined).finally(() => {
			this.isLooking = false;
		});
	}

	/** A pane follows all that was left of its directory. Any watcher follows what was left of `duty`. */
	private async followJobs(duty?: string): Promise<void> {
		const {options, queue} = this.host;
		const files = options.jobsOutlive === true || duty !== undefined ? await jobRecordFiles() : [];
		/* eslint-disable no-await-in-loop -- The jobs are listed in their order. */
		for (const file of files.filter(each => !this.known.has(each) && !queue.isOwn(each))) {
			const record = await readJobRecord(file);
			// A job takes a moment to record that its pane has gone, but the claim on its duty is proof.
			const isAdopted = duty !== undefined && record?.job.duty === duty;
			if (!record || !(isAdopted || (options.jobsOutlive === true && !record.hasPane))) {
				continue;
			}

			const isHere = isAdopted || await isJobOf(record, options.directory);
			if (!this.known.has(file)) {
				const isSpent = hasEnded(record.job) && Date.now() - record.writtenAt > keptMilliseconds;
				this.known.set(file, {isSpent});
				if (isHere && !isSpent && !this.isStopped) {
					this.follow(file, record);
				}
			}
		}
		/* eslint-enable no-await-in-loop */
	}

	private follow(file: string, record: JobRecord): void {
		const job = this.host.queue.add(followedJob(file, record));
		if (record.job.duty !== undefined) {
			this.ofDuties.set(record.job.duty, job);
		}

		void job.ended.then(() => {
			this.known.set(file, {isSpent: !this.isStopped});
		});
	}

	private async findKeptWork(): Promise<void> {
		const {options, rootsWithoutRoom, onChange} = this.host;
		if (Date.now() < this.keptDueAt) {
			return;
		}

		this.keptDueAt = Date.now() + milliseconds.betweenLooksForKeptWork;
		await Promise.all(rootsWithoutRoom().map(async root => this.makeRoomAt(root)));
		const kept = await keptWorkFrom(options.directory, options.keptDir);
		if (!isDeepStrictEqual(kept, this.kept)) {
			this.kept = kept;
			onChange();
		}
	}

	/** A conversion can be done again, and a save that does not fit cannot. */
	private async makeRoomAt(root: string): Promise<void> {
		const everywhere = await keptWorkIn(await homesOfKeptWork());
		const notes = await Promise.all(everywhere.map(async work =>
			await spaceTakenBy(work, root) > 0 ? removeKeptWork(work, 'the trainer needs its disk space') : []));
		for (const note of notes.flat()) {
			this.host.onRemoved(note);
		}
	}
}
