import process from 'node:process';
import type {Command} from 'commander';
import {UserError} from '../checkpoint/errors.js';
import {plural} from '../checkpoint/text.js';
import {ranksOf} from '../formats/support/draft.js';
import type {Verdict} from '../operations/verify.js';
import {verifyAndStore} from '../run/verdicts.js';
import {withControl} from './support/control.js';
import {
	type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, paths,
} from './support/flags.js';
import {
	fail, note, printResult, warn,
} from './support/output.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & {quick?: boolean; statistics?: boolean};

export function define(command: Command): void {
	command
		.argument('<src...>', 'checkpoints in any formats', paths)
		.option('--quick', 'check only the structure, without reading the tensors')
		.option('--statistics', 'add each weight\'s norm and largest value to the JSON');
	addReadFlags(addSourceFlags(command)).action(verify);
}

async function verify(sources: string[], flags: Flags): Promise<void> {
	for (const source of sources) {
		try {
			// eslint-disable-next-line no-await-in-loop -- Each already uses all the workers.
			report(await withControl(flags, async control => verifyAndStore(source, flags, control)), flags);
		} catch (error) {
			// One that cannot be read does not stop the rest, but a signal does.
			if (!(error instanceof UserError) || error.exitCode !== 1) {
				throw error;
			}

			fail(error.message);
		}
	}
}

function report(verdict: Verdict, flags: Flags): void {
	for (const warning of verdict.warnings) {
		warn(warning);
	}

	printResult({...verdict, statistics: flags.statistics ? verdict.statistics : undefined}, flags.json, () => describeVerdict(verdict, flags.quick ?? false));
	if (verdict.status !== 'ok') {
		process.exitCode = 1;
		// On a terminal it has just been shown.
		if (!process.stdout.isTTY) {
			note(`ckptop: ${verdict.path} is ${verdict.status}: ${verdict.problems[0]!.message}`);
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
