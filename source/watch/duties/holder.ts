// Takes and releases the holds of one run, and sees to it that they never cost the trainer a save.
import pMap from 'p-map';
import {codeOf, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import {findLease} from '../../runs/leases.js';
import {Claim} from '../../runs/ledger/claims.js';
import {forgetVerdict} from '../../runs/ledger/verdicts.js';
import {type Hold, listHeld, pathOfHold, readHold} from '../../runs/retention/hold/hold.js';
import {heldDirectory, holdFolder, ownerOfHolds, parseHoldFolder} from '../../runs/retention/hold/place.js';
import {finishRelease, releaseHold, releasingSuffix, removeLinks} from '../../runs/retention/hold/release.js';
import {canBeHeld, needsCopy, takeHold, takingSuffix} from '../../runs/retention/hold/take.js';
import {removeIfEmpty} from '../../runs/retention/remove.js';
import {removeAsync} from '../../storage/async-files.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {diskHeadroomAsync} from '../../storage/host/disk.js';
import type {RunSnapshot} from '../snapshot.js';
import type {DutySite} from './duty.js';
import type {DutySave} from './saves.js';

/** Why a save is held, in the order in which holds are given up. */
export const needs = ['failed', 'reserve', 'owed', 'pin', 'running'] as const;

export type Need = typeof needs[number];

/** A hold keeps rotation from freeing space. Room for a second save gives a killed watcher time to return. */
const savesOfRoom = 2;
/** A hook that always fails must not keep every save of the run. */
const mostHeldForFailures = 3;
const milliseconds = {betweenTidyings: 60_000, afterRefusal: 60_000};
const holdsAtOnce = 4;

export const holdClaimOf = (identity: string): string => `hold ${identity}`;

export class Holder {
	/** Those of this state directory, by the identity of their save. */
	holds = new Map<string, Hold>();
	/** Copies take long, so they go on in the background. */
	readonly copying = new Map<string, Promise<void>>();
	private readonly site: DutySite;
	private readonly onCopied: () => void;
	/** The holds of watchers with other state directories. They are touched only to save the trainer. */
	private others: Hold[] = [];
	private readonly refusedUntil = new Map<string, number>();
	private snapshot: RunSnapshot | undefined;
	private tidiedAt = 0;

	constructor(site: DutySite, onCopied: () => void) {
		this.site = site;
		this.onCopied = onCopied;
	}

	/** Reads what is there, and clears up after a watcher that was killed. */
	async read(snapshot: RunSnapshot): Promise<void> {
		const {root} = this.site.ledger;
		const hasRotated = snapshot.rows.at(-1)?.save.name !== this.snapshot?.rows.at(-1)?.save.name;
		const isTidying = hasRotated || Date.now() - this.tidiedAt > milliseconds.betweenTidyings;
		this.snapshot = snapshot;
		if (isTidying) {
			this.tidiedAt = Date.now();
		}

		const folders = capabilitiesOf(root).hasLinks ? await listHeld(root).catch(() => []) : [];
		const known = new Map([...this.holds.values(), ...this.others].map(hold => [hold.folder, hold]));
		const found = await pMap(folders, async folder => {
			const hold = parseHoldFolder(folder) && await readHold(folder, known.get(folder));
			if (!hold && isTidying) {
				await this.clearUp(folder).catch(() => undefined);
			}

			return hold ?? [];
		}, {concurrency: holdsAtOnce});
		const isOurs = ({folder}: Hold): boolean => parseHoldFolder(folder)!.owner === ownerOfHolds();
		this.holds = new Map(found.flat().filter(hold => isOurs(hold)).map(hold => [hold.identity, hold]));
		this.others = found.flat().filter(hold => !isOurs(hold));
		if (isTidying && folders.length > 0) {
			await removeIfEmpty(heldDirectory(root)).catch(() => undefined);
		}
	}

	/** Holds the saves that are not held yet. One that has gained a file is held afresh, unless it is being read. */
	async take(saves: DutySave[], needOf: (identity: string) => Need | undefined): Promise<void> {
		const isOutdated = ({hold, row, identity}: DutySave): boolean =>
			hold?.save.fileSummary.stamp !== row.save.fileSummary!.stamp && !(hold && needOf(identity) === 'running');
		const wanted = saves.filter(save => !save.isFromHold && canBeHeld(save.row.save) && isOutdated(save)
			&& !this.copying.has(save.identity) && Date.now() > (this.refusedUntil.get(save.identity) ?? 0));
		const spare = wanted.length > 0 ? await this.spareBytes() : 0;
		await pMap(wanted, async save => {
			const isCopy = needsCopy(save.row.save);
			const cost = isCopy ? save.row.save.fileSummary!.bytes : 0;
			if (spare < cost || this.heldBytes + cost > (this.site.host.options.maxHeld ?? Infinity)) {
				this.alert('short', `saves are not held, to leave room for the trainer's next ones. ${unheld}`);
			} else if (isCopy) {
				this.copying.set(save.identity, this.takeOne(save).finally(() => {
					this.copying.delete(save.identity);
					this.onCopied();
				}));
			} else {
				await this.takeOne(save);
			}
		}, {concurrency: holdsAtOnce});
	}

	/** Releases the holds that nothing needs, unless another command is reading them. */
	async releaseIdle(needOf: (identity: string) => Need | undefined): Promise<void> {
		const failed = this.oldestFirst.filter(hold => needOf(hold.identity) === 'failed' && this.costOf(hold) > 0);
		const dropped = failed.slice(0, -mostHeldForFailures);
		const idle = [...this.holds.values()].filter(({identity}) => needOf(identity) === undefined);
		await pMap([...idle, ...dropped], async hold => {
			if (!await findLease([pathOfHold(hold)])) {
				await this.release(hold);
			}
		}, {concurrency: holdsAtOnce});
		this.reportReleased(dropped, `since only ${mostHeldForFailures} are kept for duties that have failed`);
	}

	/**
	Gives up holds until the trainer has room, the least needed first.
	With `isLeaving`, nobody will be there to do so later, so it counts on every held save to be rotated away.
	*/
	async makeRoom(needOf: (identity: string) => Need | undefined, {isLeaving = false} = {}): Promise<void> {
		const rankOf = (hold: Hold): number => needs.indexOf(needOf(hold.identity) ?? 'owed');
		const all = [...this.oldestFirst, ...this.others].toSorted((a, b) => rankOf(a) - rankOf(b));
		if (all.length === 0) {
			return;
		}

		const [costly, free] = [all.filter(hold => this.costOf(hold) > 0), all.filter(hold => this.costOf(hold) === 0)];
		const toCome = isLeaving && this.snapshot?.state !== 'finished' ? bytesOf(free) - this.nextSaveBytes : 0;
		const lacking = Math.max(0, toCome) - await this.spareBytes();
		const excess = this.heldBytes - (this.site.host.options.maxHeld ?? Infinity);
		const dropped: Hold[] = [];
		for (const hold of costly) {
			if (bytesOf(dropped) < Math.max(lacking, this.others.includes(hold) ? 0 : excess)) {
				dropped.push(hold);
			}
		}

		// The trainer may count on its rotation to free the space of the rest.
		dropped.push(...bytesOf(dropped) < lacking ? free : []);
		await pMap(dropped, async hold => this.release(hold), {concurrency: holdsAtOnce});
		const why = lacking > 0 ? 'to leave room for the trainer\'s next save' : `to stay within ${mention('maxHeld')}`;
		this.reportReleased(dropped, why);
	}

	async release(hold: Hold): Promise<void> {
		const {host, ledger} = this.site;
		const run = this.isInRun(hold) ? ledger.root : undefined;
		this.others = this.others.filter(other => other !== hold);
		if (this.holds.get(hold.identity)?.folder === hold.folder) {
			this.holds.delete(hold.identity);
		}

		try {
			this.reportRest(await releaseHold(hold, {run, leavesLink: host.options.onOk !== undefined}));
			await removeIfEmpty(heldDirectory(ledger.root));
		} catch (error) {
			this.alert(`stuck ${hold.folder}`, `the hold ${hold.folder} cannot be released: ${messageOf(error)}`);
		}

		if (!this.snapshot?.rows.some(({save}) => save.name === hold.save.name)) {
			await forgetVerdict(pathOfHold(hold));
		}
	}

	private get oldestFirst(): Hold[] {
		return [...this.holds.values()].toSorted((a, b) => a.save.fileSummary.writtenAt - b.save.fileSummary.writtenAt);
	}

	private get heldBytes(): number {
		return bytesOf([...this.holds.values()].filter(hold => this.costOf(hold) > 0));
	}

	private get nextSaveBytes(): number {
		return this.snapshot?.cadence.bytes ?? this.oldestFirst.at(-1)?.save.fileSummary.bytes ?? 0;
	}

	/** A save of that name that has not been read yet may well be the same. */
	private isInRun({identity, save: {name}}: Hold): boolean {
		return this.snapshot!.rows.some(({save, status}) =>
			save.name === name && status !== 'husk' && (save.metadata?.identity ?? identity) === identity);
	}

	/** The space that releasing it would free. */
	private costOf(hold: Hold): number {
		return hold.isCopy || !this.isInRun(hold) ? hold.save.fileSummary.bytes : 0;
	}

	/** Negative if the trainer is short of room. Some network filesystems report no size at all. */
	private async spareBytes(): Promise<number> {
		const disk = await diskHeadroomAsync(this.site.ledger.root).catch(() => undefined);
		const written = this.snapshot?.rows.find(({status}) => status === 'writing')?.save.fileSummary?.bytes ?? 0;
		const wanted = (savesOfRoom * this.nextSaveBytes) - Math.min(written, this.nextSaveBytes);
		return disk && disk.total > 0 ? disk.free - wanted : Infinity;
	}

	private async takeOne(save: DutySave): Promise<void> {
		const {ledger, host} = this.site;
		const {identity, row} = save;
		const claim = await Claim.take(ledger, holdClaimOf(identity));
		const place = {root: ledger.root, identity, owner: ownerOfHolds()};
		try {
			// Another watcher may just have taken it.
			let hold = claim && await readHold(holdFolder(place));
			if (claim && hold?.save.fileSummary.stamp !== row.save.fileSummary!.stamp) {
				if (hold) {
					await this.release(hold);
				}

				hold = await takeHold(row.save, place, host.signal);
			}

			save.hold = hold;
			if (hold) {
				this.holds.set(identity, hold);
			}
		} catch (error) {
			this.refusedUntil.set(identity, Date.now() + milliseconds.afterRefusal);
			const cause = codeOf(error) === 'EXDEV' ? 'it is on another filesystem' : codeOf(error) ?? messageOf(error);
			this.alert('refused', `saves cannot be held in ${heldDirectory(ledger.root)} (${cause}). ${unheld}`);
			await removeIfEmpty(heldDirectory(ledger.root)).catch(() => undefined);
		} finally {
			await claim?.end();
		}
	}

	private async clearUp(folder: string): Promise<void> {
		const place = parseHoldFolder(folder.endsWith(takingSuffix) ? folder.slice(0, -takingSuffix.length) : folder);
		if (folder.endsWith(releasingSuffix)) {
			this.reportRest(await finishRelease(folder));
		} else if (place && !folder.endsWith(takingSuffix)) {
			await removeLinks(folder, {onlyDangling: true});
		} else if (place?.owner === ownerOfHolds()) {
			const claim = await Claim.take(this.site.ledger, holdClaimOf(place.identity));
			if (claim) {
				await removeAsync(folder).catch(() => undefined);
				await claim.end();
			}
		}
	}

	private reportRest(folder: string | undefined): void {
		if (folder !== undefined) {
			this.alert(`rest ${folder}`, `what a hook wrote into a save that has left the run is kept in ${folder}`);
		}
	}

	private reportReleased(holds: Hold[], why: string): void {
		const names = listSome(holds.map(({save}) => save.name));
		if (holds.length > 0) {
			this.alert(`released ${names}`, `the hold on ${names} was released, ${why}`);
		}
	}

	private alert(key: string, message: string): void {
		const {host, runPath} = this.site;
		host.alert({kind: 'hold', key: `hold ${runPath} ${key}`, message, run: runPath});
	}
}

const unheld = 'One that the trainer rotates away loses its duties';

const bytesOf = (holds: Hold[]): number => holds.reduce((sum, {save}) => sum + save.fileSummary.bytes, 0);
