#!/usr/bin/env node
import {existsSync} from 'node:fs';
import process from 'node:process';
import {Command, CommanderError} from 'commander';
import {UserError, codeOf, messageOf} from './source/checkpoint/errors.js';
import {commands} from './source/commands/index.js';
import {fail} from './source/commands/output/print.js';
import packageJson from './package.json' with {type: 'json'};

const exitStatuses = '\nExit status: 0 done; 1 refused, damaged or different; 2 usage.';

// A reader that has had enough, such as `head`, is no reason to abandon the work or its clean-up.
for (const stream of [process.stdout, process.stderr]) {
	stream.on('error', error => {
		if (codeOf(error) === 'EPIPE') {
			return;
		}

		process.exitCode ??= 1;
		if (stream === process.stdout) {
			fail(`Cannot print the result: ${messageOf(error)}`);
		}
	});
}

try {
	await run(process.argv.slice(2));
} catch (error) {
	if (error instanceof CommanderError) {
		process.exitCode = error.exitCode === 0 ? 0 : 2;
	} else if (error instanceof UserError) {
		fail(error.message, error.exitCode);
	} else if (process.env['CKPTOP_DEBUG'] === undefined) {
		fail(`${messageOf(error)}\nThis was not expected. CKPTOP_DEBUG=1 shows where it happened.`);
	} else {
		throw error;
	}
}

async function run(words: string[]): Promise<void> {
	const program = new Command('ckptop')
		.description(`${packageJson.description}.\nWith no command, it watches a directory: ckptop [DIR]`)
		.version(packageJson.version)
		.addHelpText('afterAll', exitStatuses)
		.exitOverride();

	const isAboutProgram = ['help', '-h', '--help', '-V', '--version'].includes(words[0] ?? '');
	const isCommand = commands.some(entry => words.length > 0 && [entry.name, entry.alias].includes(words[0]));
	const line = isAboutProgram || isCommand || await isMistypedCommand(words[0]) ? words : ['watch', ...words];
	const chosen = line[0] === 'help' ? line[1] : line[0];

	await Promise.all(commands.map(async ({name, alias, summary, load}) => {
		const command = program.command(name).description(summary).aliases(alias === undefined ? [] : [alias]);
		if (chosen !== undefined && [name, alias].includes(chosen)) {
			const {define} = await load();
			define(command);
			command.option('--json', 'print JSON');
		}
	}));

	await program.parseAsync(line, {from: 'user'});
}

// Otherwise a script with `ckptop lsit` in it would wait for ever for a directory of that name.
async function isMistypedCommand(word = ''): Promise<boolean> {
	if (!/^[a-z][a-z-]+$/.test(word) || existsSync(word)) {
		return false;
	}

	const {default: distance} = await import('leven');
	return commands.some(({name}) => name.length > 3 && name.startsWith(word[0]!) && distance(name, word) <= 2);
}
