// The duties of one run. Each review works out afresh what is owed, from the run, its holds and its ledger, so it goes
// the same way after a restart and beside a second watcher.
import pMap from 'p-map';
import {firstOfEach, groupBy} from '../../core/collections.js';
import {codeOf, messageOf} from '../../core/errors.js';
import {Claim, type LiveClaim, readClaims} from '../../runs/ledger/claims.js';
import {stateDirectory} from '../../runs/ledger/directory.js';
import {dutyId} from '../../runs/ledger/duties.js';
import type {Relative} from '../../runs/ledger/ledger.js';
import {OwedDuties, type OwedDuty} from '../../runs/ledger/owed.js';
import {Scores} from '../../runs/ledger/scores.js';
import {writeTimeOf} from '../../runs/order.js';
import type {Hold} from '../../runs/retention/hold/hold.js';
import {couldBeGood} from '../../runs/rows.js';
import type {RunFacts} from '../../runs/run.js';
import type {RunSnapshot} from '../snapshot.js';
import {Dispatcher, claimSubjectOf, dutiesOf} from './dispatcher.js';
import type {DutyRule, DutySite, OpenTask, RunView} from './duty.js';
import {HeldVerdicts} from './held-verdicts.js';
import {Holder, type Need, holdClaimOf, needs} from './holder.js';
import {settleLeftovers, watcherClaimOf} from './leftovers.js';
import {rulesFor} from './rules.js';
import {type DutySave, gatherSaves} from './saves.js';

/** `isComplete`: every save that was there at the start has been read. Until then, saves are only held. */
export type RunSighting = {snapshot: RunSnapshot; facts: RunFacts; isComplete: boolean};

export type RunDutiesEvents = {
	/** A task or a copy has ended, so another review is due. */
	onChange: () => void;
	hasOrphans: () => boolean;
};

const recordsAtOnce = 8;

export class RunDuties {
	/** Oldest first. */
	open: OpenTask[] = [];
	claims: LiveClaim[] = [];
	readonly dispatcher: Dispatcher;
	private readonly site: DutySite;
	private readonly rules: DutyRule[];
	private readonly owed: OwedDuties;
	private readonly holder: Holder;
	private readonly verdicts: HeldVerdicts;
	private recorded: OwedDuty[] = [];
	private ownClaims: Claim[] | undefined;
	private readonly brokenHolds: Hold[] = [];
	private scores = Scores.none;
	private relatives: Relative[] | undefined;

	constructor(site: DutySite, {onChange, hasOrphans}: RunDutiesEvents) {
		this.site = site;
		this.rules = rulesFor(site);
		this.owed = new OwedDuties(site.ledger);
		this.holder = new Holder(site, onChange);
		this.verdicts = new HeldVerdicts(site, onChange);
		this.dispatcher = new Dispatcher(site, this.owed, {
			onEnd: onChange,
			onBrokenHold: ({hold}) => {
				this.brokenHolds.push(hold!);
			},
			hasOrphans,
		});
	}

	/** Whether anything may change although the run does not. */
	get isActive(): boolean {
		return this.open.length + this.recorded.length + this.holder.holds.size > 0;
	}

	/** Whether some work goes on, or can still be done. */
	get isBusy(): boolean {
		const {dispatcher, holder, verdicts} = this;
		return dispatcher.running.size + holder.copying.size > 0 || verdicts.verifying !== undefined
			|| this.open.some(({perform, isStuck, id}) => perform && !isStuck && !dispatcher.done.has(id));
	}

	async review({snapshot, facts, isComplete}: RunSighting): Promise<void> {
		const {site, holder, verdicts, dispatcher} = this;
		this.ownClaims ??= await pMap(this.rules, async rule => Claim.share(site.ledger, watcherClaimOf(rule)));
		await pMap(this.brokenHolds.splice(0), async hold => holder.release(hold));
		// A hook records its score before it is done. In this order, no save seems to be finished and without one.
		const done = new Set(dispatcher.done);
		this.recorded = await this.owed.read().catch(() => []);
		this.claims = await readClaims(site.ledger);
		await holder.read(snapshot);
		if (this.rules.length === 0 && !this.isActive) {
			return;
		}

		await verdicts.read([...holder.holds.values()]);
		const isRanking = site.host.options.pinBest !== undefined && isComplete;
		const scores = isRanking ? await this.readScores(snapshot) : facts.scores;
		const held = {holds: holder.holds, verdictOf: verdicts.verdictOf};
		const {run, saves} = gatherSaves(snapshot.rows.toReversed(), held, {...facts, scores});
		const candidates = saves.filter(({row}) => couldBeGood(row));
		const view = {snapshot, run, saves: candidates, open: [], recorded: this.recorded};
		const open = await this.findOpenTasks(view, done);
		const bySave = groupBy(open, ({save}) => save);
		const inputs = new Set(open.flatMap(task => task.inputs ?? []));
		const wanted = saves.filter(save => bySave.has(save) || inputs.has(save));
		this.open = saves.flatMap(save => bySave.get(save) ?? []);

		await this.recordOwed();
		await holder.take(wanted, this.findNeeds());
		if (isComplete) {
			await verdicts.record(saves);
			await this.dropLeftovers(snapshot, saves);
			await holder.releaseIdle(this.findNeeds());
		}

		await holder.makeRoom(this.findNeeds());
		if (isComplete && !site.host.signal.aborted) {
			this.start(wanted);
		}
	}

	/** Leaves what is owed for the next watcher. `isHung`: the run's filesystem does not answer. */
	async close({isHung}: {isHung: boolean}): Promise<void> {
		await this.dispatcher.ended();
		await Promise.all((this.ownClaims ?? []).map(async claim => claim.end()));
		if (!isHung) {
			// A second watcher may have done some since the last review.
			await pMap(this.open, async ({id, save, duty}) => {
				if (!this.dispatcher.done.has(id) && await dutiesOf(this.site, save).outcomeOf(duty)) {
					this.dispatcher.done.add(id);
				}
			}, {concurrency: recordsAtOnce});
			await Promise.all(this.holder.copying.values());
			await this.holder.makeRoom(this.findNeeds(), {isLeaving: true});
		}
	}

	/** The watcher's own reading of them may be from before a hook ended. */
	private async readScores({rows}: RunSnapshot): Promise<Scores> {
		const {ledger} = this.site;
		this.relatives ??= await ledger.relatives(rows.flatMap(({save}) => save.metadata?.identity ?? []));
		this.scores = await Scores.read(ledger, this.relatives, this.scores);
		return this.scores;
	}

	/** `done` are the tasks that this watcher knew to be done when it read the ledger. */
	private async findOpenTasks(view: RunView, done: Set<string>): Promise<OpenTask[]> {
		const {site, dispatcher} = this;
		const records = new Map(this.recorded.map(record => [record.id, record]));
		/* eslint-disable no-await-in-loop -- A rule sees what those before it have found. */
		for (const rule of this.rules) {
			const tasks = await pMap(await rule.tasksOf(view), async (task): Promise<OpenTask | undefined> => {
				const {save, perform, inputs = [], waitsFor = []} = task;
				const duty = {kind: rule.kind, target: rule.target, occasion: perform ? task.occasion : 'reserve'};
				const id = dutyId(save.identity, duty);
				const mayBeDone = perform !== undefined && !records.has(id) && !dispatcher.done.has(id);
				if (done.has(id) || (mayBeDone && await dutiesOf(site, save).outcomeOf(duty))) {
					dispatcher.done.add(id);
					return undefined;
				}

				const failure = dispatcher.failureOf(id, records.get(id));
				const isStuck = failure !== undefined || waitsFor.some(other => other.isStuck)
					|| [save, ...inputs].some(each => this.lacksVerdict(each));
				return {...task, id, rule, duty, failure, isStuck};
			}, {concurrency: recordsAtOnce});
			view.open.push(...tasks.filter(task => task !== undefined));
		}
		/* eslint-enable no-await-in-loop */

		return view.open;
	}

	/** Its verification has failed, or was cancelled. */
	private lacksVerdict({identity, isFromHold, row: {save}}: DutySave): boolean {
		const isPostponed = isFromHold ? this.verdicts.isPostponed(identity) : this.site.host.isPostponed(save.path);
		return !save.verdict && isPostponed;
	}

	private async recordOwed(): Promise<void> {
		const {host, runPath} = this.site;
		const known = new Set(this.recorded.map(({id}) => id));
		const fresh = this.open.filter(({id}) => !known.has(id) && !this.dispatcher.done.has(id));
		await pMap(fresh, async ({duty, rule: {label}, save: {identity, row: {save}}, perform}) => {
			const key = {name: save.name, identity, writtenAt: writeTimeOf(save)};
			await this.owed.add({...key, duty, label, isReserve: !perform});
		}, {concurrency: recordsAtOnce}).catch((error: unknown) => {
			const cause = `duties cannot be recorded in ${stateDirectory()} (${codeOf(error) ?? messageOf(error)})`;
			const message = `${cause}, so a restart will repeat them`;
			host.alert({kind: 'job', key: 'duties unrecorded', message, run: runPath});
		});
	}

	private async dropLeftovers(snapshot: RunSnapshot, saves: DutySave[]): Promise<void> {
		const {site, rules, claims} = this;
		const present = new Set(saves.map(({identity}) => identity));
		const gone = this.recorded.filter(({identity, name}) =>
			!present.has(identity) && !snapshot.rows.some(({save}) => save.name === name));
		for (const {identity} of gone) {
			this.dispatcher.cancelJobsOn(identity);
		}

		const open = new Set(this.open.map(({id}) => id));
		const ownClaims = new Set(this.ownClaims?.map(({file}) => file));
		const leftovers = this.recorded.filter(({id}) => !open.has(id));
		const dropped = await settleLeftovers(leftovers, {site, rules, snapshot, saves, claims, ownClaims});
		await pMap(dropped, async ({id}) => this.owed.remove(id), {concurrency: recordsAtOnce});
		this.recorded = this.recorded.filter(record => !dropped.includes(record));
	}

	/** Why each save is held, by this watcher's tasks and by those of others. */
	private findNeeds(): (identity: string) => Need | undefined {
		const found = new Map<string, Need>();
		const add = (identity: string, need: Need): void => {
			found.set(identity, needs[Math.max(needs.indexOf(need), needs.indexOf(found.get(identity) ?? need))]!);
		};

		const claimed = new Set(this.claims.map(({subject}) => subject));
		const ofOthers = this.recorded.map(record => ({...record, isStuck: record.failure !== undefined}));
		const own = this.open.map(task => ({...task, identity: task.save.identity, isReserve: !task.perform}));
		for (const task of firstOfEach([...own, ...ofOthers], ({id}) => id)) {
			const {identity, duty, isReserve, isStuck} = task;
			const whileOwed = duty.kind.startsWith('pin') ? 'pin' : (isStuck ? 'failed' : 'owed');
			add(identity, isReserve ? 'reserve' : (claimed.has(claimSubjectOf(task)) ? 'running' : whileOwed));
		}

		for (const {identity} of this.open.flatMap(({inputs = []}) => inputs)) {
			add(identity, 'reserve');
		}

		// A hook that is only queued has no claim yet, and takes its path when it gets one.
		const started = [...this.dispatcher.running.values()].filter(({task}) => !task.rule.jobOf);
		for (const {task: {save, inputs = []}} of started) {
			for (const {identity} of [save, ...inputs]) {
				add(identity, 'running');
			}
		}

		return identity => found.get(identity);
	}

	private start(saves: DutySave[]): void {
		const {holder, claims} = this;
		for (const save of saves) {
			save.hold = holder.holds.get(save.identity);
		}

		const taking = new Set(claims.map(({subject}) => subject));
		// Duties go oldest first. Of the saves that are only kept at hand, the newest is the likeliest to be needed.
		const due = this.open.filter(({perform}) => perform).map(({save}) => save);
		this.verdicts.advance([...due, ...saves.toReversed()], holder.holds);
		this.dispatcher.dispatch(this.open, claims, ({identity, hold, isFromHold}) =>
			holder.copying.has(identity) || (!hold && (isFromHold || taking.has(holdClaimOf(identity)))));
	}
}
