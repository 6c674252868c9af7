// A claim says that a process is at work on something, so that others leave it alone. It ends with the process.
import fs from 'node:fs/promises';
import * as v from 'valibot';
import {isGroupAlive} from '../../storage/host/processes.js';
import {discard, readRecord, recordsIn, uniqueName, writeRecord} from './directory.js';
import type {Ledger} from './ledger.js';
import {keepRenewed, ownerSchema, presenceOf, thisProcess} from './presence.js';

const claimSchema = v.object({
	subject: v.string(),
	...ownerSchema.entries,
	/** A hook may outlive its watcher. Its process group then keeps the claim, until it writes `statusFile`. */
	hook: v.optional(v.object({group: v.number(), statusFile: v.string()})),
});

type ClaimRecord = v.InferOutput<typeof claimSchema>;

/** `isOrphan`: its watcher on this host has ended, and its hook still runs. */
export type LiveClaim = {subject: string; file: string; isOrphan: boolean};

/** The start of the subject by which a live watcher says that it has a duty. */
export const watcherSubject = 'watcher ';

export class Claim {
	/**
	Undefined if another process has one on `subject`. Each writes its own and then looks for others, so of two
	that come at the same moment both may step back, but never both go ahead.
	*/
	static async take(ledger: Ledger, subject: string): Promise<Claim | undefined> {
		const claim = await Claim.share(ledger, subject);
		const claims = await readClaims(ledger);
		if (claims.some(other => other.subject === subject && other.file !== claim.file)) {
			await claim.end();
			return undefined;
		}

		return claim;
	}

	/** One that excludes nobody, and only says that this process is there. */
	static async share(ledger: Ledger, subject: string): Promise<Claim> {
		const claim = new Claim(ledger.pathOf('duties', `claims/${uniqueName()}.json`), subject);
		await claim.write();
		return claim;
	}

	readonly file: string;
	private readonly record: ClaimRecord;
	private readonly timer: NodeJS.Timeout;

	private constructor(file: string, subject: string) {
		this.file = file;
		this.record = {subject, ...thisProcess()};
		this.timer = keepRenewed(file);
	}

	/** From now on the claim also lasts for as long as this hook does. */
	async extendTo(hook: ClaimRecord['hook']): Promise<void> {
		this.record.hook = hook;
		await this.write();
	}

	/** From now on the claim lasts only for as long as its hook does, even after `end`. */
	async abandon(): Promise<void> {
		this.record.pid = 0;
		await this.write();
	}

	async end(): Promise<void> {
		clearInterval(this.timer);
		if (this.record.pid !== 0) {
			await discard(this.file);
		}
	}

	/** The work goes ahead even if the state directory cannot be written. */
	private async write(): Promise<void> {
		await writeRecord(this.file, this.record).catch(() => undefined);
	}
}

/** The claims that are in force on a run. Those of dead processes are removed. */
export async function readClaims(ledger: Ledger): Promise<LiveClaim[]> {
	const files = await recordsIn(ledger.pathOf('duties', 'claims'));
	const claims = await Promise.all(files.map(async file => readClaim(file)));
	return claims.filter(claim => claim !== undefined);
}

async function readClaim(file: string): Promise<LiveClaim | undefined> {
	const [record, stats] = await Promise.all([readRecord(file, claimSchema), fs.stat(file).catch(() => undefined)]);
	if (!record || !stats) {
		return undefined;
	}

	const {subject} = record;
	const presence = presenceOf(record, stats.mtimeMs);
	if (presence === 'present') {
		return {subject, file, isOrphan: false};
	}

	if (presence === 'ended') {
		// Read again, since the watcher may have started its hook just before it died.
		const {hook} = await readRecord(file, claimSchema) ?? record;
		const status = hook && await fs.stat(hook.statusFile).catch(() => undefined);
		if (hook && !status?.size && await isGroupAlive(hook.group)) {
			return {subject, file, isOrphan: true};
		}
	}

	await discard(file);
	return undefined;
}
