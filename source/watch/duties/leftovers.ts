// What the ledger says is owed, but no rule of this watcher asks for. Nothing of it is dropped in silence.
import process from 'node:process';
import {groupBy} from '../../core/collections.js';
import {listSome} from '../../core/text.js';
import {type LiveClaim, watcherSubject} from '../../runs/ledger/claims.js';
import {Duties, type Duty} from '../../runs/ledger/duties.js';
import type {OwedDuty} from '../../runs/ledger/owed.js';
import {writeTimeOf} from '../../runs/order.js';
import {couldBeGood} from '../../runs/rows.js';
import {problemsOf} from '../../runs/status.js';
import {digestOf} from '../../saves/file-summary.js';
import {statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import type {RunSnapshot} from '../snapshot.js';
import {claimSubjectOf} from './dispatcher.js';
import type {DutyRule, DutySite} from './duty.js';
import type {DutySave} from './saves.js';

export type LeftoverFacts = {
	site: DutySite;
	rules: DutyRule[];
	snapshot: RunSnapshot;
	saves: DutySave[];
	claims: LiveClaim[];
	/** The claims of this very watcher, by their files. */
	ownClaims: Set<string>;
};

export const watcherClaimOf = ({kind, target}: Duty): string => watcherSubject + digestOf([kind, target]);

/** Returns the records that are to go. */
export async function settleLeftovers(records: OwedDuty[], facts: LeftoverFacts): Promise<OwedDuty[]> {
	const byIdentity = new Map(facts.saves.map(save => [save.identity, save]));
	const groups = await Promise.all([...groupBy(records, ({identity}) => identity)].map(async ([identity, ofSave]) =>
		settleSave(ofSave, byIdentity.get(identity), facts)));
	return groups.flat();
}

async function settleSave(records: OwedDuty[], save: DutySave | undefined, facts: LeftoverFacts): Promise<OwedDuty[]> {
	const {site, rules, claims, ownClaims} = facts;
	const {name} = records[0]!;
	const claimed = new Set(claims.filter(({file}) => !ownClaims.has(file)).map(({subject}) => subject));
	const ruleOf = ({duty}: OwedDuty) => rules.find(({kind, target}) => kind === duty.kind && target === duty.target);
	const idle = records.filter(record => !claimed.has(claimSubjectOf(record)));
	const unattended = idle.filter(record => ruleOf(record) ?? !claimed.has(watcherClaimOf(record.duty)));
	const report = async (lost: OwedDuty[], sentence: (labels: string) => string, isFailure = false): Promise<void> => {
		const real = await notDone(lost.filter(record => !record.isReserve && !ruleOf(record)?.isForRun), site);
		if (real.length > 0) {
			const message = sentence(listSome([...new Set(real.map(({label}) => label))]));
			const {host, runPath: run} = site;
			host.alert({kind: 'skipped', key: `${run} ${message}`, message, row: save?.row, run}, {isFailure});
		}
	};

	if (!save) {
		const isGone = unattended.length > 0 && await hasVanished(records[0]!, facts);
		await report(isGone ? unattended : [], labels => `${name} was gone before its ${labels}`, true);
		return isGone ? unattended : [];
	}

	if (!couldBeGood(save.row)) {
		// Damage to a save in the run has an alert of its own.
		const {ruin, partialCopy, save: files} = save.row;
		const why = ruin ?? (save.isInRun ? whyPartial(save) : problemsOf(files)[0] ?? partialCopy);
		const lost = why === undefined ? [] : unattended;
		await report(lost, labels => `${name} gets no ${labels}, since it is not good: ${why}`);
		return unattended;
	}

	// A user who restarts the watcher with a mended hook, or another directory, no longer wants the old one.
	const foreign = unattended.filter(record => !ruleOf(record));
	const replaced = foreign.filter(({duty, user}) =>
		user === process.getuid?.() && rules.some(({kind}) => kind === duty.kind));
	const stranded = foreign.filter(record => !replaced.includes(record));
	await report(replaced, labels => `an earlier watcher's ${labels} of ${name} is dropped in favour of this one's`);
	await report(stranded, labels => `${name} is still owed its ${labels}, by a watcher that is not running`);
	return unattended.filter(record => !stranded.includes(record));
}

/** One that is still being copied gets its duties once that has ended. */
function whyPartial({row: {save, partialCopy}}: DutySave): string | undefined {
	const {temporary = [], holes = []} = save.metadata?.copyTraits ?? {};
	return temporary.length + holes.length > 0 ? undefined : partialCopy;
}

async function notDone(records: OwedDuty[], {ledger}: DutySite): Promise<OwedDuty[]> {
	const outcomes = await Promise.all(records.map(async record => new Duties(ledger, record).outcomeOf(record.duty)));
	return records.filter((_, index) => !outcomes[index]);
}

/** A second watcher may have seen the save before this one, and a run that is not mounted may come back. */
async function hasVanished({name, identity, writtenAt}: OwedDuty, {site, snapshot}: LeftoverFacts): Promise<boolean> {
	const row = snapshot.rows.find(({save}) => save.name === name);
	if (!row) {
		return snapshot.problem === undefined && !await statAsync(join(site.root, name));
	}

	const isReplaced = (row.save.metadata?.identity ?? identity) !== identity && writeTimeOf(row.save) >= writtenAt;
	return row.status === 'husk' || row.status === 'stalled' || (isReplaced && row.status !== 'writing');
}
