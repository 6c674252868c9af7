// Runs one command line, and turns whatever goes wrong into a message and an exit status.
import os from 'node:os';
import {Command as Program, CommanderError} from 'commander';
import {asUserError, invoke} from '../api/define/invoke.js';
import {resolvePath} from '../api/define/types.js';
import {environment, withEnvironment} from '../core/environment.js';
import type {UserError} from '../core/errors.js';
import {exists} from '../storage/files.js';
import type {CliCommand} from './command.js';
import {commandAliases, loadAllCommands} from './commands/index.js';
import {type Host, Printer} from './output.js';
import {buildProgram, subcommands} from './program.js';

/** Resolves to the exit status. It changes nothing in the process, so several may run at once. */
export async function runCommandLine(argv: readonly string[], host: Host): Promise<number> {
	const optionsEnd = argv.includes('--') ? argv.indexOf('--') : argv.length;
	const output = new Printer(host, argv.slice(0, optionsEnd).includes('--json'));
	// The Python package says so with a word, since a hook would inherit a variable.
	const isFromPython = argv[0] === '--from-python';
	output.keywords = isFromPython ? {} : undefined;
	return withEnvironment(host.env ?? environment(), async () => {
		try {
			return await parseAndRun(await withDefaultCommand(argv.slice(isFromPython ? 1 : 0), host), output);
		} catch (error) {
			if (!(error instanceof CommanderError)) {
				return report(error, output);
			}

			// Commander has printed the help, the version or its complaint already.
			if (output.isJson && error.exitCode !== 0) {
				output.result({code: 'usage', message: error.message.replace(/^error: /, '')});
			}

			return error.exitCode === 0 ? 0 : 2;
		}
	});
}

const commandCalled = (word: string | undefined): string | undefined =>
	subcommands.find(name => word === name || (word !== undefined && word === commandAliases[name]));

async function parseAndRun(argv: string[], output: Printer): Promise<number> {
	const {stdout, stderr} = output.host;
	const [first = ''] = argv;
	const chosen = commandCalled(first === 'help' ? argv[1] : first);
	const listsAll = chosen === undefined && ['help', '-h', '--help'].includes(first);
	let status = 0;
	const streams = {writeOut: stdout.write.bind(stdout), writeErr: stderr.write.bind(stderr)};
	const program = await buildProgram(name => listsAll || name === chosen, {
		program: new Program().configureOutput(streams),
		async action(command, given) {
			status = command.isRepeatable ? await runEach(command, given, output) : await run(command, given, output);
		},
	});
	await program.parseAsync(argv, {from: 'user'});
	return status;
}

async function run(command: CliCommand, given: Record<string, unknown>, output: Printer): Promise<number> {
	const {stdout, cwd, signal, parent, ownProcess} = output.host;
	const lines = command.isJsonInPipe && !stdout.isTTY ? undefined : command.lines;
	output.keywords &&= command.options;
	if ('dryRun' in command.options || command.name === 'verify') {
		ownProcess?.expectJob();
	}

	return invoke({
		...command,
		async run(options, context) {
			output.isJson = options['json'] === true;
			const result = await command.run(options, context, output);
			if (result !== undefined) {
				output.result(result, lines && (worded => lines(worded, options)));
			}

			return command.exitStatus?.(result, options, output) ?? 0;
		},
	}, given, {
		cwd,
		signal,
		allCommands: loadAllCommands,
		isPaused: parent?.isPaused,
		onLongWork: ownProcess?.beginJob,
		onProgress: output.progress.bind(output),
		onWarning: output.warn.bind(output),
		onNote: output.note.bind(output),
		onEvent: output.result.bind(output),
	});
}

/** One input that is refused does not stop the others. A signal or a malformed option does. */
async function runEach(command: CliCommand, given: Record<string, unknown>, output: Printer): Promise<number> {
	const name = command.arguments[0]!;
	let worst = 0;
	for (const word of given[name] as string[]) {
		// eslint-disable-next-line no-await-in-loop -- Each run already uses all the workers.
		const status = await run(command, {...given, [name]: word}, output)
			.catch((error: unknown) => report(error, output));
		worst = Math.max(worst, status);
		if (worst > 1) {
			break;
		}
	}

	return worst;
}

function report(thrown: unknown, output: Printer): number {
	const error = asUserError(thrown, output.host.signal);
	if (error.code === 'unexpected') {
		if (environment()['CKPTOP_DEBUG'] !== undefined) {
			throw thrown;
		}

		error.message += '\nThis was not expected. CKPTOP_DEBUG=1 shows where it happened.';
	}

	output.failure(error);
	return exitStatusOf(error);
}

function exitStatusOf({code, fields: {signal = 'SIGINT'}}: UserError): number {
	if (code === 'cancelled') {
		return 128 + os.constants.signals[signal as NodeJS.Signals];
	}

	return code === 'usage' ? 2 : 1;
}

/** `ckptop DIR` means `ckptop watch DIR`. */
async function withDefaultCommand(argv: string[], {cwd}: Host): Promise<string[]> {
	const [first = ''] = argv;
	const isAboutProgram = ['help', '-h', '--help', '-V', '--version'].includes(first);
	const isCommand = isAboutProgram || commandCalled(first) !== undefined || await isMistypedCommand(argv, cwd);
	return isCommand ? argv : ['watch', ...argv];
}

/** A word close to one of these is more likely a directory to watch, as `run` is beside `runs`. */
const likeDirectories = new Set(['runs', 'metric', 'pin']);

// The watched directory need not exist yet, so a script with `ckptop lsit` in it would otherwise wait for ever.
async function isMistypedCommand([word = '', next]: string[], cwd: string | undefined): Promise<boolean> {
	if (!/^[a-z][a-z-]+$/.test(word) || exists(resolvePath(word, cwd))) {
		return false;
	}

	// `watch` takes one directory, so `ckptop convert SRC` was meant as a command.
	if (next !== undefined && !next.startsWith('-')) {
		return true;
	}

	const {default: distance} = await import('leven');
	return subcommands.some(name =>
		!likeDirectories.has(name) && name.startsWith(word[0]!) && distance(name, word) <= 2);
}
