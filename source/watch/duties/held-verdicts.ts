// Records which saves the watcher has seen, and verifies those that left the run before their turn came.
import pMap from 'p-map';
import {verifyCommand} from '../../api/verify.js';
import {type SeenSave, readSeenSave, recordSeenSave} from '../../runs/ledger/owed.js';
import {type StoredVerdict, toStoredVerdict} from '../../runs/ledger/verdicts.js';
import {writeTimeOf} from '../../runs/order.js';
import {type Hold, pathOfHold, readHold} from '../../runs/retention/hold/hold.js';
import {jobArguments} from '../jobs/arguments.js';
import {resultOf} from '../jobs/child.js';
import type {Job} from '../jobs/job.js';
import type {DutySite} from './duty.js';
import type {DutySave} from './saves.js';

const retryMilliseconds = 60_000;
const recordsAtOnce = 8;
const released = 'its hold was released';

export class HeldVerdicts {
	/** The save whose hold is being verified. */
	verifying: {identity: string; jobId: number} | undefined;
	private readonly site: DutySite;
	private readonly onEnd: () => void;
	private readonly seen = new Map<string, SeenSave>();
	private readonly postponedUntil = new Map<string, number>();

	constructor(site: DutySite, onEnd: () => void) {
		this.site = site;
		this.onEnd = onEnd;
	}

	readonly verdictOf = ({identity, save}: Hold): StoredVerdict | undefined => {
		const seen = this.seen.get(identity);
		return seen?.stamp === save.fileSummary.stamp ? seen.verdict : undefined;
	};

	isPostponed = (identity: string): boolean => Date.now() < (this.postponedUntil.get(identity) ?? 0);

	/** Takes up what an earlier or a second watcher has found. */
	async read(holds: Hold[]): Promise<void> {
		await pMap(holds.filter(hold => !this.verdictOf(hold)), async ({identity}) => {
			const seen = await readSeenSave(this.site.ledger, identity);
			if (seen) {
				this.seen.set(identity, seen);
			}
		}, {concurrency: recordsAtOnce});
	}

	async record(saves: DutySave[]): Promise<void> {
		await pMap(saves.filter(({isFromHold}) => !isFromHold), async save =>
			this.recordOne(save, save.hold && save.row.save.verdict), {concurrency: recordsAtOnce});
	}

	/** Starts on the first of `saves` that has no verdict, and gives up one whose hold has been released. */
	advance(saves: DutySave[], holds: Map<string, Hold>): void {
		const {queue, options} = this.site.host;
		if (this.verifying && !holds.has(this.verifying.identity)) {
			queue.cancel(this.verifying.jobId, released);
		}

		const save = saves.find(({isFromHold, hold, row, identity}) =>
			isFromHold && hold && !row.save.verdict && !this.isPostponed(identity));
		if (save && !this.verifying) {
			const {name, path} = save.row.save;
			const argv = jobArguments(verifyCommand, {src: pathOfHold(save.hold!)}, options);
			const {id, ended} = queue.add({kind: 'verify', subject: name, argv, reads: [path], isAutomatic: true});
			this.verifying = {identity: save.identity, jobId: id};
			void this.finish(save, ended).finally(() => {
				this.verifying = undefined;
				this.onEnd();
			});
		}
	}

	private async finish(save: DutySave, ended: Promise<Job>): Promise<void> {
		const {host, runPath} = this.site;
		const {name, path} = save.row.save;
		const job = await ended;
		// Files that went meanwhile would be reported as damage.
		if (!await readHold(save.hold!.folder).catch(() => save.hold)) {
			host.queue.discardResult(job.id, released);
			return;
		}

		const verdict = job.state === 'done' ? resultOf(job, verifyCommand) : undefined;
		if (verdict) {
			await this.recordOne(save, toStoredVerdict(verdict));
			return;
		}

		this.postponedUntil.set(save.identity, Date.now() + retryMilliseconds);
		if (job.state === 'failed') {
			const message = `${name} could not be verified: ${job.error}`;
			host.alert({kind: 'job', key: `verify ${path}`, message, row: save.row, run: runPath});
		}
	}

	/** A verdict stays for as long as the files do, since a save that is being verified again has none. */
	private async recordOne({identity, row: {save}}: DutySave, verdict: StoredVerdict | undefined): Promise<void> {
		const {ledger} = this.site;
		const {stamp} = save.fileSummary!;
		const known = this.seen.get(identity) ?? await readSeenSave(ledger, identity);
		const isCurrent = known?.stamp === stamp && known.verdict?.status === (verdict ?? known.verdict)?.status;
		const seen = isCurrent ? known : {name: save.name, identity, writtenAt: writeTimeOf(save), stamp, verdict};
		this.seen.set(identity, seen);
		if (!isCurrent) {
			await recordSeenSave(ledger, seen).catch(() => undefined);
		}
	}
}
