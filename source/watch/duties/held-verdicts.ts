// Records which saves the watcher has seen, and verifies those that left the run before their turn came.
import pMap from 'p-map';
import {verifyCommand} from '../../api/verify.js';
import {type SeenSave, readSeenSave, recordSeenSave} from '../../runs/ledger/owed.js';
import {type StoredVerdict, toStoredVerdict} from '../../runs/ledger/records.js';
import {writeTimeOf} from '../../runs/order.js';
import {type Hold, pathOfHold} from '../../runs/retention/hold/hold.js';
import {jobArguments} from '../jobs/arguments.js';
import {resultOf} from '../jobs/child.js';
import type {DutySite} from './duty.js';
import type {DutySave} from './saves.js';

const retryMilliseconds = 60_000;
const recordsAtOnce = 8;

export class HeldVerdicts {
	/** The identity of the save whose hold is being verified. */
	verifying: string | undefined;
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

	/** Starts on the oldest of `saves` that has no verdict. */
	verifyNext(saves: DutySave[]): void {
		const save = saves.find(({isFromHold, hold, row, identity}) =>
			isFromHold && hold && !row.save.verdict && !this.isPostponed(identity));
		if (save && this.verifying === undefined) {
			this.verifying = save.identity;
			void this.verify(save).finally(() => {
				this.verifying = undefined;
				this.onEnd();
			});
		}
	}

	private async verify(save: DutySave): Promise<void> {
		const {host, runPath} = this.site;
		const {name, path} = save.row.save;
		const argv = jobArguments(verifyCommand, {src: pathOfHold(save.hold!)}, host.options);
		const job = await host.queue.add({kind: 'verify', subject: name, argv, reads: [path], isAutomatic: true}).ended;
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
