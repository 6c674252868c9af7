// Checks a command's options and runs it. The command line, the library and the app's jobs all come through here.
import {type Environment, environment, withEnvironment} from '../../core/environment.js';
import {UsageError, UserError, messageOf} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import type {Control} from '../../engine/control.js';
import type {
	Command, Context, EventOf, OptionDefinition, OptionsOf, OutcomeOf,
} from './command.js';

/** What any call can be given, besides the command's options. */
export type CallOptions<Event = never> = {
	/** Cancels the work. What was half written is removed. */
	signal?: AbortSignal;
	onProgress?: Control['onProgress'];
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
};

type Values = Readonly<Record<string, unknown>>;

export async function invoke<Definition extends Command>(
	command: Definition,
	given: Values,
	caller: Caller<EventOf<Definition>> = {},
): Promise<OutcomeOf<Definition>> {
	const {signal = new AbortController().signal, env = environment(), cwd, onProgress, isPaused} = caller;
	signal.throwIfAborted();
	const options = withEnvironment(env, () => resolveOptions(command, given, cwd));
	const {jobs = 1, maxRate, signRequest} = options as Partial<Control> & {signRequest?: boolean};
	const context: Context<EventOf<Definition>> = {
		signal,
		startedAt: Date.now(),
		warn(...messages) {
			for (const message of messages.filter(each => each !== undefined)) {
				caller.onWarning?.(message);
			}
		},
		note: message => caller.onNote?.(message),
		emit: event => caller.onEvent?.(event),
		control() {
			caller.onLongWork?.();
			return {jobs, maxRate, signal, onProgress, isPaused};
		},
	};
	// As a variable, it also reaches threads, child processes and Slurm jobs.
	const variables = signRequest === false ? {...env, CKPTOP_NO_SIGN_REQUEST: '1'} : env;
	return await withEnvironment(variables, async () => command.run(options, context)) as OutcomeOf<Definition>;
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

/** Each option's value is the given one, or else its variable's, or else its default. Throws a `UsageError`. */
export function resolveOptions<Definition extends Command>(
	command: Definition,
	given: Values,
	cwd = '.',
): OptionsOf<Definition> {
	const unknown = Object.keys(given).find(name => !Object.hasOwn(command.options, name));
	if (unknown !== undefined) {
		throw new UsageError(`${command.name} has no option called ${unknown}.`);
	}

	const options: Record<string, unknown> = {};
	for (const [name, option] of Object.entries(command.options)) {
		const subject = command.arguments.includes(name) ? name.toUpperCase() : mention(name);
		const value = given[name] ?? undefined;
		const resolved = value === undefined ? defaultOf(option, cwd) : parse(option, value, cwd, subject);
		if (resolved !== undefined) {
			options[name] = resolved;
		} else if (option.isRequired) {
			throw new UsageError(`${subject} is required: ${option.help}.`);
		}
	}

	assertCompatible(command, given);
	return options as OptionsOf<Definition>;
}

/** The value of an option that is not given. */
export function defaultOf(option: OptionDefinition, cwd = '.'): unknown {
	const text = option.env === undefined ? '' : environment()[option.env] ?? '';
	if (text === '') {
		return option.default === undefined ? undefined : option.type.parse(option.default, cwd);
	}

	const isOn = !['0', 'false', 'no', 'off'].includes(text.toLowerCase());
	return option.type.kind === 'switch' ? isOn : parse(option, text, cwd, `$${option.env}`);
}

function parse({type}: OptionDefinition, value: unknown, cwd: string, subject: string): unknown {
	try {
		return type.parse(value, cwd);
	} catch (error) {
		if (error instanceof UsageError) {
			error.message = `The value '${String(value)}' of ${subject} is invalid. ${error.message}`;
		}

		throw error;
	}
}

function assertCompatible({options}: Command, given: Values): void {
	const isGiven = (name: string): boolean => (given[name] ?? false) !== false;
	for (const [name, {conflicts = [], needs = []}] of Object.entries(options).filter(([name]) => isGiven(name))) {
		const rival = conflicts.find(other => isGiven(other));
		if (rival !== undefined) {
			throw new UsageError(`${mention(name)} cannot be used with ${mention(rival)}.`);
		}

		if (needs.length > 0 && !needs.some(other => isGiven(other))) {
			const owners = needs.filter(other => other in options).map(other => mention(other));
			throw new UsageError(`${mention(name)} belongs to ${owners.join(' or ')}, and has no effect alone.`);
		}
	}
}
