import process from 'node:process';
import {createInterface} from 'node:readline/promises';
import type {Command} from 'commander';
import {UsageError, UserError} from '../core/errors.js';
import {openEnergon} from '../formats/energon/read.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {prepareRedistribution} from '../models/conversions/reshard.js';
import {plural} from '../core/text.js';
import {requireSound} from '../saves/open.js';
import {type WriteFlags, addWriteFlags, number, paths} from './flags/common.js';
import {note} from './output/print.js';
import {describeReceipt} from './output/receipt.js';
import {runWriter} from './runners/write.js';

export const examples = [
	'ckptop redist state/train_dataloader_dprank*.pt new-checkpoint --new-world-size 8',
	'ckptop redist state new-checkpoint',
];

export function define(command: Command): void {
	command
		.usage('[options] <file...> <dst>')
		.argument('<paths...>', 'the state files or their directory, then the directory for the new files', paths)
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
		phase: 'redist',
		sources,
		destination: words.at(-1)!,
		prepare: () => prepareRedistribution(state, {worldSize, verify: flags.verify}),
		describe: describeReceipt,
	}, flags);
}

async function askWorldSize({worldSize, details}: OpenCheckpoint): Promise<number> {
	const workers = details['workers_per_rank'] as number;
	const valid = details['valid_world_sizes'] as number[];
	// No size can work, so there is nothing to ask. Going on with any size brings up the reason.
	if (valid.length === 0) {
		return 1;
	}

	const choices = valid.join(', ');
	if (!process.stdin.isTTY) {
		throw new UsageError(`Say how many ranks the result is for, with --new-world-size N. It may be ${choices}.`);
	}

	const ranks = plural(worldSize!, 'rank');
	note(`The state is for ${ranks} with ${plural(workers, 'worker')} each, ${worldSize! * workers} in all.`);
	const prompt = `New world size (${choices}): `;
	const terminal = createInterface({input: process.stdin, output: process.stderr, prompt});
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

	throw new UserError('invalid-world-size', 'No world size was given.', {valid_world_sizes: valid});
}
