// The one model of a run: its saves in order, which of them are good, and which is best. It reads no file, so the
// commands (through `openRun`) and the watcher (from its own scans) get the same answers.
import {isDeepStrictEqual} from 'node:util';
import {groupBy} from '../core/collections.js';
import {type CopyTraits, signsInTraits} from '../saves/half-copied.js';
import type {Tracker} from '../saves/trackers.js';
import {flagAnomalies} from './anomalies.js';
import {flagSuspects} from './blame.js';
import {Scores} from './ledger/scores.js';
import {Lineage} from './lineage.js';
import {takesLoggedScores} from './logs/request.js';
import {type RunLog, noLog} from './logs/run-log.js';
import {sortByStep} from './order.js';
import {type Metric, type MetricChoice, chooseMetric, rankByMetric} from './ranking.js';
import {type Row, isGood, mainRows} from './rows.js';
import {isResumable, isUnreadable, stepOf} from './save.js';
import {isBad, isUnfinished} from './status.js';
import {findTimelines, rollbackOf} from './timelines.js';

export type RunFacts = MetricChoice & {
	root: string;
	trackers: Tracker[];
	scores?: Scores;
	log?: RunLog;
	lineage?: Lineage;
	now?: number;
};

/** A save is compared with this many before it, to tell whether it lacks a part. */
export const siblingsCompared = 3;

/** A save that resumes is preferred to newer ones with weights only, if it is among this many of the newest. */
const resumableWithin = 100;

export class Run {
	/** The directory whose entries are the saves. */
	readonly root: string;
	readonly trackers: Tracker[];
	/** Every save, oldest first. Those of an earlier attempt come before the live run's. */
	rows: Row[];
	/**
	The saves of each series that the trainer wrote, oldest first. A series that was restarted, or that holds several
	runs, gives a list for the live run and one for each earlier attempt.
	*/
	timelines: Row[][] = [];
	/** Says so where not all saves are the live run's. */
	orderNote: string | undefined;
	/** The metric that ranks the saves. */
	metric: Metric | undefined;
	/** The names of the metrics that `ckptop metric` gave. */
	recordedMetrics: string[] = [];
	/** Its open questions need a log to be read. Once they are answered, the run is to be assessed again. */
	readonly lineage: Lineage;
	protected readonly facts: RunFacts;

	/** The rows need only their save and status. It fills in the rest. */
	constructor(rows: Row[], facts: RunFacts) {
		this.root = facts.root;
		this.trackers = facts.trackers;
		this.rows = rows;
		this.lineage = facts.lineage ?? new Lineage();
		this.facts = facts;
		this.assess();
	}

	get scores(): Scores {
		return this.facts.scores ?? Scores.none;
	}

	get log(): RunLog {
		return this.facts.log ?? noLog;
	}

	/**
	The order in which saves are considered for resuming: the live run's first, and of those the ones that resume.
	*/
	get byPreference(): Row[] {
		const tierOf = ({save, isAbandoned}: Row, age: number): number => {
			if (isAbandoned) {
				return 3;
			}

			if (isResumable(save) !== false && age < resumableWithin) {
				return 0;
			}

			return save.isInSeries ? 1 : 2;
		};

		const tiered = this.rows.toReversed().map((row, age) => ({row, tier: tierOf(row, age)}));
		return tiered.toSorted((a, b) => a.tier - b.tier).map(({row}) => row);
	}

	/** The save to resume from, among those with a verdict. One that is being verified again still counts. */
	get resumePoint(): Row | undefined {
		return this.byPreference.find(row => isGood(row));
	}

	get best(): Row | undefined {
		return this.rows.find(({isBest}) => isBest);
	}

	/** Works out all that follows from the saves taken together. The rows keep their identity. */
	protected assess(): void {
		const byStep = sortByStep(this.rows);
		for (const row of byStep) {
			row.anomaly = undefined;
			row.isUnchanged = undefined;
			row.ruin = undefined;
			row.suspicion = undefined;
			row.isAbandoned = rollbackOf(row.save, this.log) && true;
			row.isBest = undefined;
		}

		this.findTimelines(byStep);
		this.rows = [...byStep.filter(row => row.isAbandoned), ...byStep.filter(row => !row.isAbandoned)];
		for (const timeline of this.timelines.length > 0 ? this.timelines : [mainRows(this.rows)]) {
			flagAnomalies(timeline);
		}

		flagSuspects(mainRows(this.rows));
		flagPartialCopies(this.timelines, this.rows);
		for (const row of this.rows) {
			const step = stepOf(row.save);
			const earlierDivergence = rollbackOf(row.save, this.log)?.divergence;
			const troubles = row.isAbandoned ? [earlierDivergence ?? []].flat() : this.log.troubles;
			row.trouble = troubles.find(({lastCalmStep, endStep = Infinity}) =>
				step !== undefined && step > lastCalmStep && step < endStep);
		}

		this.rank();
	}

	private findTimelines(byStep: Row[]): void {
		this.timelines = [];
		this.orderNote = undefined;
		const {trackers, lineage, log} = this;
		const facts = {trackers, lineage, log, now: this.facts.now ?? Date.now()};
		for (const series of groupBy(byStep.filter(({save}) => save.isInSeries), ({save}) => save.series).values()) {
			const {timelines, abandoned, note} = findTimelines(series, facts);
			this.timelines.push(...timelines);
			this.orderNote ??= note;
			for (const row of abandoned) {
				row.isAbandoned = true;
			}
		}
	}

	private rank(): void {
		const {scores, log} = this;
		// The log is the live attempt's.
		const isLogged = ({save, isAbandoned}: Row): boolean => !isAbandoned && takesLoggedScores(save);
		const recordedNames = new Set<string>();
		const recorded = new Map(this.rows.map(row => {
			const {path, metadata, verdict, origin} = row.save;
			const identity = metadata?.identity;
			const found = identity === undefined ? undefined : scores.of(identity, verdict?.signature);
			const logged = {...origin?.score.logged, ...found?.logged, ...isLogged(row) && log.scores[path]};
			const results = {...origin?.score.metrics, ...found?.metrics};
			row.metrics = merge(row, logged, results);
			for (const name of Object.keys(results)) {
				recordedNames.add(name);
			}

			return [row, found];
		}));
		this.recordedMetrics = [...recordedNames];
		this.metric = chooseMetric(this.rows, this.facts, recordedNames);

		const {name = '', mode} = this.metric ?? {};
		for (const [row, found] of recorded) {
			const {save, metrics} = row;
			const whyMissing = found?.unproven.includes(name)
				? `its ${name} was recorded before its files were copied or touched`
				: save.metadata?.unparsed ?? (isLogged(row) ? log.problem : undefined);
			row.scoreProblem = (isUnreadable(save) ? save.metadata?.error : found?.problem)
				?? (metrics?.[name] === undefined ? whyMissing : undefined);
			row.lacksLog = log.problem !== undefined && row.scoreProblem === log.problem;
		}

		const isKnown = mode !== undefined && this.rows.every(({scoreProblem}) => scoreProblem === undefined);
		const [best] = isKnown ? rankByMetric(this.rows.filter(row => !row.isAbandoned), {name, mode}) : [];
		if (best) {
			best.isBest = true;
		}
	}
}

/** A model that lacks a rank's weights is damaged, which its reader reports. */
function modelTraitsOf(traits: CopyTraits): CopyTraits {
	const parts = Object.entries(traits.parts).filter(([part]) => part.endsWith(' weights'));
	return {...traits, parts: Object.fromEntries(parts), rankCounts: {}};
}

function flagPartialCopies(timelines: Row[][], rows: Row[]): void {
	const flag = (row: Row, siblings: CopyTraits[]): void => {
		const traits = isUnfinished(row.status) ? undefined : row.save.metadata?.copyTraits;
		row.partialCopy = traits && signsInTraits(traits, siblings)[0];
		row.lacksOnlyState = row.partialCopy === undefined
			? undefined
			: signsInTraits(traits!, siblings.map(sibling => modelTraitsOf(sibling))).length === 0;
	};

	for (const row of rows) {
		flag(row, []);
	}

	// Only earlier saves are compared, since people strip the optimizer from old saves on purpose.
	for (const timeline of timelines) {
		const earlier: CopyTraits[] = [];
		for (const row of timeline.filter(({save, status}) => save.metadata?.copyTraits && !isBad(status))) {
			flag(row, earlier.slice(-siblingsCompared));
			// A run may turn to saving weights only.
			// But a gap that nothing else reveals must never come to look normal.
			if (row.partialCopy === undefined || row.save.metadata?.lacks?.length !== 0) {
				earlier.push(row.save.metadata!.copyTraits!);
			}
		}
	}
}

// The merged object is kept, so that a row whose metrics have not changed compares as equal.
const merged = new WeakMap<Row['save'], Row['metrics']>();

/** What the save itself says wins over the log, and what a user recorded wins over both. */
function merge({save}: Row, logged: Row['metrics'], recorded: Row['metrics']): Row['metrics'] {
	if (Object.keys({...logged, ...recorded}).length === 0) {
		return save.metadata?.metrics;
	}

	const metrics = {...logged, ...save.metadata?.metrics, ...recorded};
	if (!isDeepStrictEqual(merged.get(save), metrics)) {
		merged.set(save, metrics);
	}

	return merged.get(save);
}
