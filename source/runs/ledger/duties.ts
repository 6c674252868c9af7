// Which of the watcher's duties, such as an export or a hook, have been done for a save. The rest are in owed.ts.
import * as v from 'valibot';
import {codeOf} from '../../core/errors.js';
import {digestOf} from '../../saves/file-summary.js';
import {discard, readRecord, writeRecord} from './directory.js';
import type {SaveIdentity} from './identity.js';
import type {Ledger, SaveKey} from './ledger.js';

export const dutySchema = v.object({
	kind: v.picklist(['export', 'on-ok', 'pin-every', 'pin-best', 'pin-on-trouble', 'average', 'prune']),
	/** What the user asked for: the directory of an export, say, or the command of a hook. */
	target: v.string(),
	/** Tells apart the duties of one kind and target that a save may have, such as averages of different inputs. */
	occasion: v.optional(v.string()),
});

export type Duty = v.InferOutput<typeof dutySchema>;

/** The name of one save's duty, in every part of the ledger. */
export function dutyId(identity: SaveIdentity, {kind, target, occasion}: Duty): string {
	return `${identity}.${digestOf([kind, target, ...occasion === undefined ? [] : [occasion]])}`;
}

const outcomeSchema = v.object({destination: v.optional(v.string())});

export type DutyOutcome = v.InferOutput<typeof outcomeSchema>;

/** The finished duties of one save. */
export class Duties {
	private readonly ledger: Ledger;
	private readonly save: SaveKey;

	constructor(ledger: Ledger, save: SaveKey) {
		this.ledger = ledger;
		this.save = save;
	}

	/** Undefined unless some ckptop has done it, here or where the run lay before. */
	async outcomeOf(duty: Duty): Promise<DutyOutcome | undefined> {
		const relatives = await this.ledger.relatives([this.save.identity]).catch(() => []);
		const ledgers = [this.ledger, ...relatives.filter(({isSource}) => isSource).map(({ledger}) => ledger)];
		const files = ledgers.map(each => this.fileOf(each, duty));
		const outcomes = await Promise.all(files.map(async file => readRecord(file, outcomeSchema)));
		return outcomes.find(outcome => outcome !== undefined);
	}

	/** False if it was recorded already, so that of two ckptops only one goes ahead. Any other failure is thrown. */
	async record(duty: Duty, outcome: DutyOutcome = {}): Promise<boolean> {
		await this.ledger.announce(this.save);
		try {
			const file = this.fileOf(this.ledger, duty);
			await writeRecord(file, {...duty, ...outcome}, {isPrecious: true, isExclusive: true});
			return true;
		} catch (error) {
			if (codeOf(error) === 'EEXIST') {
				return false;
			}

			throw error;
		}
	}

	async forget(duty: Duty): Promise<void> {
		await discard(this.fileOf(this.ledger, duty));
	}

	private fileOf(ledger: Ledger, duty: Duty): string {
		return ledger.pathOf('duties', `${dutyId(this.save.identity, duty)}.json`);
	}
}
