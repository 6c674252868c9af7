import {verifyCommand} from '../../api/verify.js';
import {listSome, plural, printable} from '../../core/text.js';
import type {Verdict} from '../../models/examine/verify.js';
import {cliCommand} from '../command.js';
import type {Printer} from '../output.js';
import {launchedLines} from '../written.js';

export default cliCommand({
	...verifyCommand,
	isRepeatable: true,
	lines: (result, {quick}) => 'plan' in result ? launchedLines(result) : verdictLines(result, quick),
	exitStatus: (result, _, output) => 'plan' in result ? 0 : verdictStatus(result, output),
});

export function verdictStatus({path, status, problems}: Verdict, output: Printer): number {
	// On a terminal the problem has just been shown.
	if (status !== 'ok' && !output.host.stdout.isTTY) {
		output.note(printable(`ckptop: ${path} is ${status}: ${problems[0]!.message}`));
	}

	return status === 'ok' ? 0 : 1;
}

const problemsShown = 10;

const checksPassed: Record<Verdict['evidence'], string> = {
	sha256: 'Every file is complete, the SHA-256 checksums match, and no value is NaN.',
	crc32: 'Every file is complete, the CRC-32 checksums match, and no value is NaN.',
	structure: 'Every file is complete, and no value is NaN. The weights were saved without checksums.',
};

/** The last line is the verdict itself, for scripts that read only that. */
export function verdictLines(verdict: Verdict, isQuick = false): string[] {
	const {path, status, evidence, problems, world_size: worldSize, unchecked} = verdict;
	const messagesByRank = new Map<number | null, string[]>();
	for (const {rank, message} of problems) {
		const key = rank !== null && rank < (worldSize ?? 0) ? rank : null;
		const messages = messagesByRank.get(key) ?? [];
		messages.push(message);
		messagesByRank.set(key, messages);
	}

	// A fault in the structure stops the data from being read.
	const wasDataRead = !isQuick && (evidence !== 'structure' || status === 'ok' || status === 'non-finite');
	const lines = Array.from({length: worldSize ?? 0}, (_, rank) => {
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

	const checks = isQuick ? 'Every file is complete. No tensor was read.' : checksPassed[evidence];
	return [...lines, checks, describeResuming(verdict), `${path}: ok, by ${evidence}`];
}

function describeResuming({resumable, lacks}: Verdict): string {
	if (resumable) {
		return 'resumable: it has all that its trainer needs to go on';
	}

	return lacks.includes('weights') ? 'no weights' : `weights only: resuming would also need ${listSome(lacks)}`;
}

/** Up to `count` messages. The last says how many are left out. */
function firstOf(messages: string[], count: number): string[] {
	const shown = messages.slice(0, count);
	const rest = messages.length - shown.length;
	return rest > 0 ? shown.with(-1, `${shown.at(-1)} (and ${plural(rest, 'more problem')})`) : shown;
}
