// Which saves descend from which, by what they record. That holds however they were copied, unlike their files' times.
import type {Save, SaveMetadata} from './save.js';

type LogMark = NonNullable<SaveMetadata['logMark']>;

/** Whether the log in the save at `path` begins with each of these logs. */
export type LineageQuestion = {path: string; own: LogMark; marks: LogMark[]};

/** Whether what two saves record proves that they are of different runs. */
export function areOfDifferentRuns({metadata: a}: Save, {metadata: b}: Save): boolean {
	return a?.runId !== undefined && a.runId.basis === b?.runId?.basis && a.runId.id !== b.runId.id;
}

/** Remembers which logs continue which. It reads no log: whoever owns it answers its open questions. */
export class Lineage {
	private readonly answers = new Map<string, boolean>();
	private readonly unanswerable = new Set<string>();
	private readonly open = new Map<string, LineageQuestion>();

	/** Undefined where the logs cannot tell, or until the question has been answered. */
	continues(later: Save, earlier: Save): boolean | undefined {
		const [own, mark] = [later.metadata?.logMark, earlier.metadata?.logMark];
		if (!own || !mark || mark.rows === 0 || mark.rows >= own.rows) {
			return undefined;
		}

		const answer = this.answers.get(own.digest + mark.digest);
		if (answer === undefined) {
			const question = this.open.get(own.digest) ?? {path: later.path, own, marks: []};
			this.open.set(own.digest, question);
			question.marks.push(mark);
		}

		return answer;
	}

	/** Whether `continues` may yet give an answer, once the saves have been read and their logs compared. */
	isPending(later: Save, earlier: Save): boolean {
		if (!later.metadata || !earlier.metadata) {
			return true;
		}

		const [own, mark] = [later.metadata.logMark, earlier.metadata.logMark];
		return own !== undefined && mark !== undefined && mark.rows > 0 && mark.rows < own.rows
			&& !this.answers.has(own.digest + mark.digest) && !this.unanswerable.has(own.digest);
	}

	/** Whether two saves began as one run, and the later is known not to descend from the earlier. */
	forks(later: Save, earlier: Save): boolean {
		const basis = later.metadata?.runId?.basis;
		const isComparable = basis !== undefined && earlier.metadata?.runId?.basis === basis;
		return isComparable && this.continues(later, earlier) === false;
	}

	get hasQuestions(): boolean {
		return [...this.open.keys()].some(digest => !this.unanswerable.has(digest));
	}

	takeQuestions(): LineageQuestion[] {
		const questions = [...this.open.values()];
		this.open.clear();
		return questions;
	}

	/** Returns whether that is news. No answers mean that the log could not be read. */
	learn({own, marks}: LineageQuestion, answers: boolean[]): boolean {
		const isNews = answers.length > 0 || !this.unanswerable.has(own.digest);
		if (answers.length === 0) {
			this.unanswerable.add(own.digest);
		}

		for (const [index, answer] of answers.entries()) {
			this.answers.set(own.digest + marks[index]!.digest, answer);
		}

		return isNews;
	}
}
