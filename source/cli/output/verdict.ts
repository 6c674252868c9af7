import process from 'node:process';
import {listSome, plural, printable} from '../../core/text.js';
import {ranksOf} from '../../formats/reading/builder.js';
import type {Verdict} from '../../models/examine/verify.js';
import {note, printResult, warn} from './print.js';

type Flags = {json?: boolean; quick?: boolean; statistics?: boolean};

export function printVerdict(verdict: Verdict, {json, quick = false, statistics}: Flags): void {
	for (const warning of verdict.warnings) {
		warn(warning);
	}

	const result = {...verdict, statistics: statistics ? verdict.statistics : undefined};
	printResult(result, json, () => describeVerdict(verdict, quick));
	if (verdict.status !== 'ok') {
		process.exitCode = 1;
		// On a terminal the problem has just been shown.
		if (!process.stdout.isTTY) {
			note(printable(`ckptop: ${verdict.path} is ${verdict.status}: ${verdict.problems[0]!.message}`));
		}
	}
}

const problemsShown = 10;

/** The last line is the verdict itself, for scripts that read only that. */
function describeVerdict(verdict: Verdict, isQuick: boolean): string[] {
	const {path, status, evidence, problems, world_size: worldSize, unchecked = []} = verdict;
	const messagesByRank = new Map<number | null, string[]>();
	for (const {rank, message} of problems) {
		const key = rank !== null && rank < (worldSize ?? 0) ? rank : null;
		const messages = messagesByRank.get(key) ?? [];
		messages.push(message);
		messagesByRank.set(key, messages);
	}

	// A fault in the structure stops the data from being read.
	const wasDataRead = !isQuick && (evidence !== 'structure' || status === 'ok' || status === 'non-finite');
	const lines = ranksOf(worldSize ?? 0).map(rank => {
		const [first = wasDataRead ? 'OK' : 'OK (structure only)'] = firstOf(messagesByRank.get(rank) ?? [], 1);
		return `rank ${rank}: ${first}`;
	});
	lines.push(...firstOf(messagesByRank.get(null) ?? [], problemsShown));
	if (unchecked.length > 0) {
		lines.push(`unchecked: ${listSome(unchecked, 8)}`);
	}

	if (status !== 'ok') {
		return [...lines, `${path}: ${status}`];
	}

	return [...lines, describeResuming(verdict), `${path}: ok, by ${evidence}`];
}

function describeResuming({resumable, lacks = []}: Verdict): string {
	if (resumable) {
		return 'resumable';
	}

	return lacks.includes('weights') ? 'no weights' : `weights only: resuming would also need ${listSome(lacks)}`;
}

/** Up to `count` messages. The last says how many are left out. */
function firstOf(messages: string[], count: number): string[] {
	const shown = messages.slice(0, count);
	const rest = messages.length - shown.length;
	return rest > 0 ? shown.with(-1, `${shown.at(-1)} (and ${plural(rest, 'more problem')})`) : shown;
}
