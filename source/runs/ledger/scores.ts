// The results that `ckptop metric` records. Each cost an evaluation, so a record is never changed or removed.
import path from 'node:path';
import pMap from 'p-map';
import * as v from 'valibot';
import {groupBy} from '../../core/collections.js';
import {codeOf} from '../../core/errors.js';
import {requireRecord, requireRecordsIn, stateDirectory, uniqueName, writeRecord} from './directory.js';
import {type SaveIdentity, compareIdentities, contentsKeyOf} from './identity.js';
import type {Ledger, Relative, SaveKey} from './ledger.js';

const scoreSchema = v.object({
	metrics: v.record(v.string(), v.number()),
	/** What a restored save had scored in its own run, whose log did not come with it. Any other value wins. */
	logged: v.optional(v.record(v.string(), v.number())),
	/** The signature of the weights, if they had been verified. It proves what a sample of their bytes cannot. */
	signature: v.nullish(v.string()),
});

export type Score = v.InferOutput<typeof scoreSchema>;

/** `score` is undefined if the file cannot be read. Its name still says whose it is. */
type ScoreFile = {file: string; identity: SaveIdentity; score: Score | undefined};

/** What the ledger says of one save's scores. */
export type RecordedScores = {
	metrics?: Record<string, number>;
	logged?: Record<string, number>;
	/** The metrics that were recorded for weights that look the same, but cannot be proved to be. */
	unproven: string[];
	/** Why some of its scores, of whatever metric, cannot be read. */
	problem?: string;
};

/** `order` sorts the records of one save. The last value of a metric counts. */
export async function recordScore(
	ledger: Ledger,
	save: SaveKey,
	score: Score,
	order = `${Date.now()}-${uniqueName()}`,
): Promise<void> {
	await ledger.announce(save);
	await writeRecord(ledger.pathOf('scores', `${save.identity}.${order}.json`), {...score, name: save.name}, {
		isPrecious: true,
	});
}

const recordsAtOnce = 8;

/** The recorded scores of a run's saves, from its own ledger and from wherever else those saves have been. */
export class Scores {
	static readonly none = new Scores([]);

	/** It returns `previous` if nothing has been recorded since. */
	static async read(
		ledger: Ledger,
		relatives: Relative[] | Promise<Relative[]>,
		previous: Scores = Scores.none,
	): Promise<Scores> {
		let files: string[];
		try {
			// This ledger comes last, so that its own records win.
			const ledgers = [...await relatives, {ledger}].map(each => each.ledger);
			const lists = await Promise.all(ledgers.map(async each => requireRecordsIn(each.pathOf('scores'))));
			files = lists.flat();
		} catch (error) {
			const problem = `the scores in ${stateDirectory()} cannot be read (${codeOf(error)})`;
			return problem === previous.problem ? previous : new Scores([], problem);
		}

		const known = new Map(previous.files.filter(({score}) => score).map(read => [read.file, read]));
		const read = await pMap(files, async file => known.get(file) ?? readScore(file), {concurrency: recordsAtOnce});
		const isSame = previous.problem === undefined && read.length === previous.files.length
			&& read.every(({file, score}, index) =>
				file === previous.files[index]!.file && score === previous.files[index]!.score);
		return isSame ? previous : new Scores(read);
	}

	private readonly files: ScoreFile[];
	private readonly problem: string | undefined;
	private readonly byContents: Map<string, ScoreFile[]>;

	private constructor(files: ScoreFile[], problem?: string) {
		this.files = files;
		this.problem = problem;
		this.byContents = groupBy(files, ({identity}) => contentsKeyOf(identity));
	}

	of(identity: SaveIdentity, signature?: string | null): RecordedScores {
		const found: RecordedScores = {unproven: [], problem: this.problem};
		for (const {file, identity: scored, score} of this.byContents.get(contentsKeyOf(identity)) ?? []) {
			let likeness = compareIdentities(identity, scored);
			if (likeness === 'alike' && signature && score?.signature) {
				likeness = signature === score.signature ? 'same' : 'different';
			}

			if (likeness !== 'different' && !score) {
				found.problem = `its score in ${file} cannot be read`;
			} else if (likeness === 'same') {
				found.metrics = {...found.metrics, ...score?.metrics};
				found.logged = score?.logged ?? found.logged;
			} else if (likeness === 'alike') {
				found.unproven.push(...Object.keys(score?.metrics ?? {}));
			}
		}

		return found;
	}
}

async function readScore(file: string): Promise<ScoreFile> {
	const score = await requireRecord(file, scoreSchema).catch(() => undefined);
	return {file, identity: path.basename(file).split('.')[0]!, score};
}
