// Runs one command line, and turns whatever goes wrong into a message and an exit status.
import process from 'node:process';
import {CommanderError} from 'commander';
import {UserError, codeOf, messageOf} from '../core/errors.js';
import {exists} from '../storage/files.js';
import {printFailure, printJson} from './output/print.js';
import {buildProgram} from './program.js';
import {commands} from './index.js';

export async function main(argv: string[]): Promise<void> {
	handleOutputErrors();
	const optionsEnd = argv.includes('--') ? argv.indexOf('--') : argv.length;
	const isJson = argv.slice(0, optionsEnd).includes('--json');
	try {
		const line = await withDefaultCommand(argv);
		const chosen = line[0] === 'help' ? line[1] : line[0];
		const program = await buildProgram(({name, alias}) => chosen !== undefined && [name, alias].includes(chosen));
		await program.parseAsync(line, {from: 'user'});
	} catch (error) {
		reportError(error, isJson);
	}
}

function reportError(error: unknown, isJson: boolean): void {
	if (error instanceof CommanderError) {
		// Commander has printed the help, the version or its complaint already.
		process.exitCode = error.exitCode === 0 ? 0 : 2;
		if (isJson && error.exitCode !== 0) {
			printJson({code: 'usage', message: error.message.replace(/^error: /, '')});
		}
	} else if (error instanceof UserError) {
		printFailure(error, isJson);
	} else if (process.env['CKPTOP_DEBUG'] === undefined) {
		const advice = 'This was not expected. CKPTOP_DEBUG=1 shows where it happened.';
		printFailure(new UserError('unexpected', `${messageOf(error)}\n${advice}`), isJson);
	} else {
		throw error;
	}
}

/** `ckptop DIR` means `ckptop watch DIR`. */
async function withDefaultCommand(argv: string[]): Promise<string[]> {
	const [first = ''] = argv;
	const isAboutProgram = ['help', '-h', '--help', '-V', '--version'].includes(first);
	const isCommand = commands.some(({name, alias}) => first === name || first === alias);
	return isAboutProgram || isCommand || await isMistypedCommand(argv) ? argv : ['watch', ...argv];
}

// The watched directory need not exist yet, so a script with `ckptop lsit` in it would otherwise wait for ever.
async function isMistypedCommand([word = '', next]: string[]): Promise<boolean> {
	if (!/^[a-z][a-z-]+$/.test(word) || exists(word)) {
		return false;
	}

	// `watch` takes one directory, so `ckptop convert SRC` was meant as a command.
	if (next !== undefined && !next.startsWith('-')) {
		return true;
	}

	const {default: distance} = await import('leven');
	return commands.some(({name, mayBeMistyped = true}) =>
		mayBeMistyped && name.startsWith(word[0]!) && distance(name, word) <= 2);
}

// A reader that closes the pipe early, such as `head`, is no reason to abandon the work or its clean-up.
function handleOutputErrors(): void {
	process.stdout.on('error', error => {
		if (codeOf(error) !== 'EPIPE') {
			printFailure(new UserError('cannot-print', `Cannot print the result: ${messageOf(error)}`));
		}
	});
	process.stderr.on('error', error => {
		if (codeOf(error) !== 'EPIPE') {
			process.exitCode ??= 1;
		}
	});
}
