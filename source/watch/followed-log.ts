import {isDeepStrictEqual} from 'node:util';
import {Lineage} from '../runs/lineage.js';
import {logRequestFor} from '../runs/logs/request.js';
import {type LogRequest, type RunLog, noLog} from '../runs/logs/run-log.js';
import type {Row} from '../runs/rows.js';
import type {Run} from '../runs/run.js';
import {stepOf} from '../runs/save.js';
import type {LogThread} from './log-thread.js';

export type FollowedLogOptions = {
	/** The run's directory. */
	path: string;
	logs?: string[];
	isInSweep: boolean;
	logThread: LogThread;
};

/** The saves whose scores are wanted from the log. */
type Scored = {root: string; run: Run; pinRows: readonly Row[]};

const curveLimits = {ofOneRun: {curves: 32, points: 2048}, inSweep: {curves: 8, points: 200}};

/** One watched run's log as the log thread last reported it, and what comparing logs has shown of its lineage. */
export class FollowedLog {
	/** Undefined until it has been read. */
	log: RunLog | undefined;
	readonly lineage = new Lineage();
	/** It grows whenever the lineage has learnt something, after which the run is to be assessed again. */
	lineageVersion = 0;
	isReading = false;
	private isComparing = false;
	private lastRequest: Scored & {request: LogRequest} | undefined;
	private readonly options: FollowedLogOptions;

	constructor(options: FollowedLogOptions) {
		this.options = options;
	}

	/** What the logs say, of a divergence or of which saves descend from which, is not yet known. */
	get isPending(): boolean {
		return !this.log || this.isComparing || this.lineage.hasQuestions;
	}

	async read(scored: Scored): Promise<void> {
		const {path, logThread} = this.options;
		const request = this.requestFor(scored);
		this.isComparing = this.lineage.hasQuestions;
		const questions = this.lineage.takeQuestions();
		this.isReading = true;
		const {log, answers} = await logThread.ask({run: path, request, questions});
		this.isReading = false;
		this.isComparing = false;
		for (const [index, answer] of answers.entries()) {
			this.lineageVersion += Number(this.lineage.learn(questions[index]!, answer));
		}

		const {log: before = noLog} = this;
		// These seldom change, and the run is assessed again whenever they do.
		const settled = <Value>(old: Value, now: Value): Value => isDeepStrictEqual(old, now) ? old : now;
		this.log = log
			? {
				...log,
				scores: settled(before.scores, log.scores),
				troubles: settled(before.troubles, log.troubles),
				rollbacks: settled(before.rollbacks, log.rollbacks),
			}
			: before;
	}

	/** It stays the same object while nothing changes, so that it is not sent again and the log's thread can rest. */
	private requestFor({root, run, pinRows}: Scored): LogRequest {
		const {logs, isInSweep} = this.options;
		if (this.lastRequest?.run !== run || this.lastRequest.pinRows !== pinRows) {
			const limits = {...curveLimits[isInSweep ? 'inSweep' : 'ofOneRun'], wanted: run.metric?.name};
			const own = logRequestFor(root, run.rows, logs);
			const pins = pinRows.flatMap(({save}) => {
				const step = stepOf(save);
				return step === undefined ? [] : {path: save.path, step, writtenAt: save.fileSummary!.writtenAt};
			});
			this.lastRequest = {root, run, pinRows, request: {...own, limits, saves: [...pins, ...own.saves]}};
		}

		return this.lastRequest.request;
	}
}
