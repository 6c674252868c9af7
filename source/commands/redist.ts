import process from 'node:process';
import {createInterface} from 'node:readline/promises';
import type {Command} from 'commander';
import {UsageError, UserError} from '../checkpoint/errors.js';
import {plural} from '../text/format.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {requireSound} from '../trainers/open.js';
import {prepareRedistribution} from '../operations/reshard.js';
import {openEnergon} from './output/energon.js';
import {
	type WriteFlags, addWriteFlags, number, paths,
} from './flags/common.js';
import {note} from './output/print.js';
import {describeReceipt} from './output/receipt.js';
import {runWriter} from './runners/write.js';

export function define(command: Command): void {
	command
		.usage('[options] <file...> <dst>')
		.argument('<paths...>', 'the state files or their directory, and then the directory to add the new files to', paths)
		.option('--new-world-size <n>', 'the number of ranks; asked for on a terminal', number);
	addWriteFlags(command).action(redistribute);
}

async function redistribute(words: string[], flags: WriteFlags & {newWorldSize?: number}): Promise<void> {
	const sources = words.slice(0, -1);
	if (sources.length === 0) {
		throw new UsageError('Name the state files, and then the destination.');
	}

	const state = openEnergon(sources);
	requireSound(state);
	const worldSize = flags.newWorldSize ?? await askWorldSize(state);
	await runWriter({
		phase: 'redist', sources, destination: words.at(-1)!, prepare: () => prepareRedistribution(state, {worldSize, verify: flags.verify}), describe: describeReceipt,
	}, flags);
}

async function askWorldSize({worldSize, details}: OpenCheckpoint): Promise<number> {
	const {workers_per_rank: workers, valid_world_sizes: valid} = details as {workers_per_rank: number; valid_world_sizes: number[]};
	// No size can work, so any will do to bring out the reason.
	if (valid.length === 0) {
		return 1;
	}

	if (!process.stdin.isTTY) {
		throw new UsageError(`Say how many ranks the result is for, with --new-world-size N. It may be ${valid.join(', ')}.`);
	}

	note(`The state is for ${plural(worldSize!, 'rank')} with ${plural(workers, 'worker')} each, ${worldSize! * workers} in all.`);
	const terminal = createInterface({input: process.stdin, output: process.stderr, prompt: `New world size (${valid.join(', ')}): `});
	try {
		terminal.prompt();
		for await (const answer of terminal) {
			if (valid.includes(Number(answer))) {
				return Number(answer);
			}

			terminal.prompt();
		}
	} finally {
		terminal.close();
	}

	throw new UserError('uncoded', 'No world size was given.');
}
