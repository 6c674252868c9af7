// Runs a command. The command line, the library and the app's jobs all come through here.
import {type Environment, environment, withEnvironment} from '../../core/environment.js';
import {UserError, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {Control} from '../../engine/control.js';
import {refresh} from '../../storage/files.js';
import {
	type Command, type CommandOutline, type Context, type EventOf, type OutcomeOf, type Resolved, generalOptions,
} from './command.js';
import {type Values, resolveOptions, valueOf} from './resolve.js';
import {readSettings} from './settings.js';

/** What any call can be given, besides the command's options. */
export type CallOptions<Event = never> = {
	/** Cancels the work. What was half written is removed. */
	signal?: AbortSignal;
	/** Hears how many bytes of the current phase are done. */
	onProgress?: Control['onProgress'];
	/** Hears each warning as it comes up. */
	onWarning?: (message: string) => void;
	/** Hears what the command line tells people on stderr, other than warnings. */
	onNote?: (message: string) => void;
	/** Hears each event of a command that goes on until it is cancelled. */
	onEvent?: (event: Event) => void;
	/** Where relative paths start. By default, the working directory. */
	cwd?: string;
	/** By default, `process.env`. */
	env?: Environment;
};

export type Caller<Event = never> = CallOptions<Event> & Pick<Control, 'isPaused'> & {
	/** From now on the command has things to clean up, so it should be ended by `signal` alone. */
	onLongWork?: () => void;
	/** For checking a settings file that also concerns other commands. */
	allCommands: () => Promise<CommandOutline[]>;
};

export async function invoke<Definition extends Command>(
	command: Definition,
	given: Values,
	caller: Caller<EventOf<Definition>>,
): Promise<OutcomeOf<Definition>> {
	const {signal = new AbortController().signal, env = environment(), cwd = '.', onProgress, isPaused} = caller;
	signal.throwIfAborted();
	const options = await withEnvironment(env, async () => {
		const file = valueOf(generalOptions.settings, given['settings'], cwd, mention('settings'));
		const settings = await readSettings(file as string | undefined, command, caller.allCommands);
		return resolveOptions(command, given, cwd, settings);
	});
	const {jobs = 1, maxRate} = options as Partial<Control>;
	const context: Context<EventOf<Definition>> = {
		signal,
		cwd,
		startedAt: Date.now(),
		warn(...messages) {
			for (const message of messages.filter(each => each !== undefined)) {
				caller.onWarning?.(message);
			}
		},
		note: message => caller.onNote?.(message),
		emit: event => caller.onEvent?.(event),
		control() {
			signal.throwIfAborted();
			caller.onLongWork?.();
			return {jobs, maxRate, signal, onProgress, isPaused};
		},
	};
	const variables = withGeneralOptions(env, options as Resolved<typeof generalOptions>);
	return await withEnvironment(variables, async () => {
		// What an earlier call in this process saw of a bucket may be out of date.
		refresh(...pathsAmong(command, options));
		return command.run(options, context);
	}) as OutcomeOf<Definition>;
}

function pathsAmong({options}: Command, values: Values): string[] {
	const given = Object.entries(options).flatMap(([name, {type}]) => type.kind === 'path' ? values[name] : []);
	return given.filter(value => typeof value === 'string');
}

/** As variables, the general options reach all the code below, and its threads, jobs and hooks. */
function withGeneralOptions(env: Environment, options: Resolved<typeof generalOptions>): Environment {
	const changes = Object.entries({
		CKPTOP_SETTINGS: options.settings,
		CKPTOP_STATE_DIR: options.stateDir,
		CKPTOP_NO_SIGN_REQUEST: options.signRequest ? undefined : '1',
	}).filter(([name, value]) => value !== undefined && value !== env[name]);
	return changes.length > 0 ? {...env, ...Object.fromEntries(changes)} : env;
}

/** Gives a code to whatever a command threw. The original is then the `cause`. */
export function asUserError(error: unknown, signal?: AbortSignal): UserError {
	if (error instanceof UserError) {
		return error;
	}

	return signal?.aborted
		? Object.assign(new UserError('cancelled', 'Cancelled.'), {name: 'AbortError', cause: signal.reason as unknown})
		: Object.assign(new UserError('unexpected', messageOf(error)), {cause: error});
}
