// Keeps the best saves so far pinned. A pin that was made for that alone is released once enough better ones exist.
import {pinCommand} from '../../api/pin.js';
import {verifyCommand} from '../../api/verify.js';
import {firstOfEach} from '../../core/collections.js';
import {messageOf} from '../../core/errors.js';
import {type PinRecord, readPinRecords} from '../../output/pin-records.js';
import {type Metric, requireMetric} from '../../runs/ranking.js';
import {isPinOf, recordsOfRun} from '../../runs/retention/pins.js';
import {isGood} from '../../runs/rows.js';
import {stepOf} from '../../runs/save.js';
import {realPathAsync} from '../../storage/async-files.js';
import {refresh} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {resultOf} from '../jobs/child.js';
import type {Attempt, DutyRule, DutySite, RunView, DutyTask} from './duty.js';
import {keptDirectoryOf, runPinJob} from './pin-every.js';
import {type DutySave, mainSaves} from './saves.js';

/** A save, a pin, or a save with its pin. */
type Entrant = {score: number; step: number | undefined; save?: DutySave; pin?: PinRecord};

export function pinBestRule(count: number, site: DutySite): DutyRule {
	const kept = keptDirectoryOf(site);
	const pins = new KeptPins(kept, site);
	return {
		kind: 'pin-best',
		target: kept,
		label: 'pin',
		async tasksOf(view) {
			const metric = metricOf(view, site);
			if (!metric) {
				return [];
			}

			const bestBy = `${metric.mode} ${metric.name}`;
			const ranked = rank(view, await pins.read(view), metric);
			const best = (entrants: Entrant[]) => firstOfEach(entrants, each => each.step ?? each).slice(0, count);
			const unpinned = (entrants: Entrant[]) => best(entrants).flatMap(({save, pin}) => pin ? [] : save!);
			const toPin = unpinned(ranked);
			// A better save that is not verified yet may still prove bad.
			const proven = ranked.filter(({save, pin}) => pin ?? isGood(save!.row));
			const reserves = unpinned(proven).filter(save => !toPin.includes(save));

			const winners = best(ranked.filter(({pin}) => pin)).map(({pin}) => pin!);
			const beaten = ranked.flatMap(({pin}) => pin?.best_by === bestBy && !winners.includes(pin) ? pin : []);
			const newest = view.saves.findLast(({row}) => isGood(row));
			// Another duty may be about to pin the same save for good.
			const isPinning = view.open.some(({rule, perform}) => rule.kind.startsWith('pin') && perform);
			return [
				...toPin.map((save): DutyTask =>
					({save, occasion: bestBy, perform: async attempt => pins.add(attempt, bestBy)})),
				...reserves.map(save => ({save})),
				...(newest && !isPinning && winners.length === count ? beaten : []).map((pin): DutyTask => ({
					save: newest!,
					occasion: `release ${pin.pin} ${pin.stamp}`,
					perform: async attempt => pins.release(pin, winners, attempt),
				})),
			];
		},
	};
}

/** A run that has had time to be scored, and still has no metric to rank by, is an alert. */
function metricOf({run, saves, open}: RunView, {host, runPath}: DutySite): Required<Metric> | undefined {
	try {
		return requireMetric(run);
	} catch (error) {
		if (saves.filter(({row}) => isGood(row)).length > 1 && !open.some(({rule}) => rule.kind === 'on-ok')) {
			const message = `the best saves cannot be pinned: ${messageOf(error)}`;
			host.alert({kind: 'skipped', key: `no metric ${runPath}`, message, run: runPath}, {isFailure: true});
		}

		return undefined;
	}
}

/** Best first. Of equals, the earlier comes first. */
function rank({saves, run}: RunView, pins: PinRecord[], {name, mode}: Required<Metric>): Entrant[] {
	const main = new Set(mainSaves(saves, run));
	const pinOf = ({row}: DutySave) => pins.find(pin => isPinOf(pin, row.save));
	const ofSaves = [...main, ...saves.filter(save => !main.has(save) && !save.row.isAbandoned)].map(save =>
		({save, score: save.row.metrics?.[name], step: stepOf(save.row.save), pin: pinOf(save)}));
	const ofPins = pins.filter(pin => !run.rows.some(({save}) => isPinOf(pin, save)))
		.map(pin => ({pin, score: pin.metrics?.[name], step: pin.step}));
	const entrants = [...ofPins, ...ofSaves].filter(({score}) => Number.isFinite(score)) as Entrant[];
	const sign = mode === 'min' ? 1 : -1;
	return entrants.toSorted((a, b) => (sign * (a.score - b.score)) || (a.step ?? 0) - (b.step ?? 0));
}

class KeptPins {
	private readonly kept: string;
	private readonly site: DutySite;
	private cached: {key: string; records: PinRecord[]} | undefined;
	/** The stamps of the saves whose pins this watcher has read back. */
	private readonly proved = new Set<string>();

	constructor(kept: string, site: DutySite) {
		this.kept = kept;
		this.site = site;
	}

	/** The run's finished pins. In a bucket each look costs requests, so it looks only when something has changed. */
	async read({saves, recorded}: RunView): Promise<PinRecord[]> {
		const scores = saves.map(({identity, row}) => [identity, row.metrics]);
		const key = JSON.stringify([scores, recorded.map(({id}) => id)]);
		if (this.cached?.key !== key) {
			refresh(this.kept);
			const places = {run: this.site.ledger.root, kept: await realPathAsync(this.kept).catch(() => this.kept)};
			// If they cannot be read, nothing is released, and the next pin says why.
			const all = await readPinRecords(this.kept).catch(() => []);
			const records = recordsOfRun(all, places, saves.map(({row}) => row.save));
			const isFinished = ({files}: PinRecord): boolean => files.every(({modified}) => modified !== undefined);
			this.cached = {key, records: records.filter(record => isFinished(record))};
		}

		return this.cached.records;
	}

	async add(attempt: Attempt, bestBy: string): Promise<undefined> {
		await runPinJob(attempt, bestBy);
		this.proved.add(attempt.facts.task.save.row.save.fileSummary!.stamp);
		this.cached = undefined;
		return undefined;
	}

	/** The pin may be the only copy of its save, so those that beat it must be whole. */
	async release({pin, best_by: bestBy}: PinRecord, winners: PinRecord[], attempt: Attempt): Promise<undefined> {
		for (const winner of winners.filter(({stamp}) => !this.proved.has(stamp))) {
			// eslint-disable-next-line no-await-in-loop -- Jobs run one at a time.
			const job = await attempt.require('verify', verifyCommand, {src: join(this.kept, winner.pin)}, winner.pin);
			if (resultOf(job, verifyCommand)?.status !== 'ok') {
				throw attempt.failure(`${pin} stays pinned, since the better pin ${winner.pin} is damaged.`);
			}

			this.proved.add(winner.stamp);
		}

		const values = {src: join(this.kept, pin), keptDir: this.kept, undo: true, yes: true, bestBy};
		const job = await attempt.run('unpin', pinCommand, values, pin);
		this.cached = undefined;
		// Somebody has pinned it for good meanwhile.
		if (job.state === 'failed' && job.errorCode !== 'not-our-pin') {
			throw attempt.failure(job.error);
		}

		return undefined;
	}
}
