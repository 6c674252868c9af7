import process from 'node:process';
import {Command} from 'commander';
import {type CommandEntry, commands} from './index.js';
import packageJson from '#package' with {type: 'json'};

const exitStatuses = 'Exit status: 0 done; 1 refused, damaged or different; 2 usage.';

/** The command-line parser. Only the commands that `isWanted` picks are imported, and get their options. */
export async function buildProgram(isWanted: (entry: CommandEntry) => boolean): Promise<Command> {
	const program = new Command('ckptop')
		.description(`${packageJson.description}.\nWith no command, it watches a directory: ckptop [DIR]`)
		.version(packageJson.version)
		.addHelpText('after', `\n${exitStatuses}`)
		.exitOverride();

	await Promise.all(commands.map(async entry => {
		const command = program.command(entry.name).description(entry.summary);
		if (entry.alias !== undefined) {
			command.alias(entry.alias);
		}

		if (isWanted(entry)) {
			const {define, examples = []} = await entry.load();
			define(command, async () => buildProgram(() => true));
			command
				.option('--json', 'print JSON')
				.option('--no-sign-request', 'read a public bucket without credentials')
				.on('option:no-sign-request', () => {
					// As a variable, it also reaches child processes and Slurm jobs.
					process.env['CKPTOP_NO_SIGN_REQUEST'] = '1';
				})
				.addHelpText('after', `\n${exitStatuses}\n\nExamples:\n  ${examples.join('\n  ')}`);
		}
	}));

	return program;
}
