// A run in the hands of a command, which reads and verifies more of its saves as it needs them.
import {UserError, messageOf} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import type {Verdict} from '../models/examine/verify.js';
import {continuedMarks} from '../saves/metrics.js';
import {needsReference} from './anomalies.js';
import type {Ledger} from './ledger/ledger.js';
import {toStoredVerdict} from './ledger/verdicts.js';
import {Scores} from './ledger/scores.js';
import {verifyAndStore} from './verify-save.js';
import {LogReader} from './logs/reader.js';
import {logRequestFor} from './logs/request.js';
import type {MetricChoice} from './ranking.js';
import {readPinRows} from './retention/pin-rows.js';
import {type Purpose, type Row, couldBeGood, isGood, mainRows} from './rows.js';
import {Run, type RunFacts, siblingsCompared} from './run.js';
import {type Save, hasChanged, isListed, isUnreadable} from './save.js';
import {readSaveMetadata} from './save-metadata.js';
import {statusOf} from './status.js';

export type RunOptions = MetricChoice & {
	/** In seconds. */
	stallAfter?: number;
	/**
	How much to read at once, since a long run has thousands of saves.

	- `all`, the default: every save's metadata.
	- `files`: every save's listing, and the metadata of a numbered one only when it is needed.
	- `newest`: only the saves that bear on where the run stands now, cheaply enough for a status bar.
	*/
	scope?: 'all' | 'files' | 'newest';
	/** Adds the pins whose saves have gone. */
	pins?: boolean;
	keptDir?: string;
	/** The files or folders of its log, in place of those that would be found. An empty list means none. */
	logs?: string[];
};

export async function scoresOfSaves(saves: Save[], ledger: Ledger, known?: Scores): Promise<Scores> {
	return Scores.read(ledger, ledger.relatives(saves.flatMap(({metadata}) => metadata?.identity ?? [])), known);
}

/** A run as it was when it was opened, with the means to learn more about its saves. */
export class OpenRun extends Run {
	readonly ledger: Ledger;
	private readonly options: RunOptions;
	/** The saves whose bytes this very command has read. */
	private readonly readNow = new Set<Save>();
	private logSource: {reader: LogReader; named: string[] | undefined} | undefined;

	constructor(saves: Save[], facts: RunFacts, ledger: Ledger, options: RunOptions) {
		super(saves.map(save => ({save, status: statusOf(save, Date.now(), options.stallAfter)})), facts);
		this.ledger = ledger;
		this.options = options;
		this.answerLineage();
	}

	async readMetadata(rows: Row[]): Promise<void> {
		const unread = rows.filter(({save}) => !save.metadata);
		for (const {save} of unread) {
			save.metadata = readSaveMetadata(save);
		}

		if (unread.length > 0) {
			await this.readScores();
			this.readLog();
		}
	}

	/** From now on the saves are scored by the log too. It is parsed once, however many more saves are read. */
	followLog(named: string[] | undefined): void {
		this.logSource = {reader: new LogReader(), named};
		this.readLog();
	}

	async readScores(): Promise<void> {
		this.facts.scores = await scoresOfSaves(this.rows.map(({save}) => save), this.ledger, this.facts.scores);
		this.reassess();
	}

	/** Whether a save lacks a part shows only beside the whole ones before it. */
	async readWithSiblings(row: Row): Promise<void> {
		const series = this.rows.filter(({save}) => save.series === row.save.series);
		const end = series.indexOf(row) + 1;
		await this.readMetadata(series.slice(Math.max(0, end - (3 * siblingsCompared)), end));
	}

	/** The pins whose saves have gone. They are only advice, so a kept directory that cannot be read has none. */
	async pinRows(): Promise<Row[]> {
		const saves = this.rows.map(({save}) => save).filter(({isPin}) => !isPin);
		return readPinRows(this.root, saves, this.options.keptDir).catch(() => []);
	}

	wasReadNow({save}: Row): boolean {
		return this.readNow.has(save);
	}

	/**
	Whether a save is good, after verifying it if it has no verdict. With `isFresh`, a stored verdict is not enough.

	A save that cannot be read is neither good nor bad, so that is thrown: a failing disk is no reason to resume from
	older work.
	*/
	async proveGood(row: Row, control: Control, {isFresh, purpose}: {isFresh?: boolean; purpose?: Purpose} = {}) {
		await this.readWithSiblings(row);
		const {path, metadata, verdict} = row.save;
		if (isUnreadable(row.save)) {
			throw new UserError('unreadable-checkpoint', metadata!.error!, {path});
		}

		if (couldBeGood(row, purpose) && (isFresh ? !this.wasReadNow(row) : !verdict)) {
			await this.verify(row, control);
		}

		// Whether a tensor has turned to zeros, or always was so, shows only beside the run's first save.
		const timeline = this.timelines.find(rows => rows.includes(row)) ?? mainRows(this.rows);
		for (const earlier of timeline.slice(0, Math.max(0, timeline.indexOf(row)))) {
			if (!isGood(row, purpose) || !needsReference(row) || earlier.save.verdict?.status === 'ok') {
				break;
			}

			// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
			await this.proveGood(earlier, control);
		}

		return isGood(row, purpose);
	}

	/**
	Reads all of a save, and leaves the verdict on it. There is none if the trainer removed or rewrote it meanwhile.
	*/
	async verify({save}: Row, control: Control): Promise<Verdict | undefined> {
		this.readNow.add(save);
		save.verdict = undefined;
		try {
			const verdict = await verifyAndStore(save.path, {}, control);
			save.verdict = await hasChanged(save) ? undefined : toStoredVerdict(verdict);
			return save.verdict && verdict;
		} catch (error) {
			if (control.signal?.aborted === true) {
				throw error;
			}

			if (!await hasChanged(save).catch(() => false)) {
				save.metadata = {sources: [], ...save.metadata, error: messageOf(error), isUnreadable: true};
				throw error;
			}

			return undefined;
		} finally {
			this.reassess();
		}
	}

	private readLog(): void {
		const read = () => this.logSource?.reader.read(logRequestFor(this.root, this.rows, this.logSource.named));
		const log = read();
		if (log && (log.files.length > 0 || log.problem !== undefined)) {
			const lastRow = this.rows.at(-1);
			this.facts.log = log;
			this.assess();
			// The log inside the newest save was read too, and that save may have proved to be an earlier attempt's.
			if (lastRow?.isAbandoned) {
				this.facts.log = read();
				this.assess();
			}
		}
	}

	private reassess(): void {
		const now = Date.now();
		this.rows = this.rows.filter(({save}) => !save.metadata || isListed(save));
		for (const row of this.rows) {
			row.status = statusOf(row.save, now, this.options.stallAfter);
		}

		this.assess();
		this.answerLineage();
	}

	private answerLineage(): void {
		const questions = this.lineage.takeQuestions();
		for (const question of questions) {
			this.lineage.learn(question, continuedMarks(question.path, question.marks));
		}

		if (questions.length > 0) {
			this.assess();
		}
	}
}
