import {createInterface} from 'node:readline/promises';
import type {Writable} from 'node:stream';
import type {Context} from '../../api/define/command.js';
import {type WorldSizeChoice, redistCommand} from '../../api/redist.js';
import {UsageError, UserError} from '../../core/errors.js';
import {plural} from '../../core/text.js';
import {cliCommand} from '../command.js';
import type {Printer} from '../output.js';
import {writtenLines} from '../written.js';

export default cliCommand({
	...redistCommand,
	async run(options, context: Context, output) {
		return redistCommand.run(options, context).catch(async (error: unknown) => {
			if (!(error instanceof UsageError && 'valid_world_sizes' in error.fields && output.host.stdin?.isTTY)) {
				throw error;
			}

			const newWorldSize = await askWorldSize(error.fields as WorldSizeChoice, output);
			return redistCommand.run({...options, newWorldSize}, context);
		});
	},
	lines: writtenLines,
});

async function askWorldSize(choice: WorldSizeChoice, output: Printer): Promise<number> {
	const {valid_world_sizes: valid, world_size: ranks, workers_per_rank: workers} = choice;
	const layout = `${plural(ranks, 'rank')} with ${plural(workers, 'worker')} each`;
	output.note(`The state is for ${layout}, ${ranks * workers} in all.`);
	const prompt = `New world size (${valid.join(', ')}): `;
	const terminal = createInterface({input: output.host.stdin!, output: output.host.stderr as Writable, prompt});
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
