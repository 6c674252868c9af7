import process from 'node:process';
import {plural, printable} from '../../text/format.js';
import {ranksOf} from '../../formats/reading/builder.js';
import type {Verdict} from '../../operations/verify.js';
import {note, printResult, warn} from './print.js';

export function printVerdict(verdict: Verdict, flags: {json?: boolean; quick?: boolean; statistics?: boolean}): void {
	for (const warning of verdict.warnings) {
		warn(warning);
	}

	printResult({...verdict, statistics: flags.statistics ? verdict.statistics : undefined}, flags.json, () => describeVerdict(verdict, flags.quick ?? false));
	if (verdict.status !== 'ok') {
		process.exitCode = 1;
		// On a terminal it has just been shown.
		if (!process.stdout.isTTY) {
			note(printable(`ckptop: ${verdict.path} is ${verdict.status}: ${verdict.problems[0]!.message}`));
		}
	}
}

const problemsShown = 10;

function describeVerdict({path, status, evidence, problems, world_size: worldSize}: Verdict, isQuick: boolean): string[] {
	const byRank = new Map<number | null, string[]>();
	for (const {rank, message} of problems) {
		byRank.set(rank, byRank.get(rank) ?? []).get(rank)!.push(message);
	}

	const more = (count: number): string => count > 0 ? ` (and ${plural(count, 'more problem')})` : '';
	const general = byRank.get(null) ?? [];
	// A fault in the structure stops the data from being read.
	const healthy = isQuick || (evidence === 'structure' && status !== 'ok' && status !== 'non-finite') ? 'OK (structure only)' : 'OK';
	return [
		...ranksOf(worldSize ?? 0).map(rank => `rank ${rank}: ${byRank.has(rank) ? byRank.get(rank)![0]! + more(byRank.get(rank)!.length - 1) : healthy}`),
		...general.slice(0, problemsShown).map((message, index) => message + (index === problemsShown - 1 ? more(general.length - problemsShown) : '')),
		`${path}: ${status}${status === 'ok' ? `, by ${evidence}` : ''}`,
	];
}
