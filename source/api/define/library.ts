// Turns a command into a function of the library.
import {UsageError} from '../../core/errors.js';
import type {
	Command, EventOf, Given, OutcomeOf, ResultOf,
} from './command.js';
import {type CallOptions, type Caller, asUserError, invoke} from './invoke.js';

type Positional<Definition extends Command, Names = Definition['arguments']> = {
	-readonly [Index in keyof Names]: NonNullable<Given<Definition['options']>[Names[Index] & string]>;
};

/** The last parameter of a command's function. */
export type LibraryOptions<Definition extends Command>
	= Omit<Given<Definition['options']>, Definition['arguments'][number]> & CallOptions<EventOf<Definition>>;

export type LibraryFunction<Definition extends Command> = {
	(
		...words: [...Positional<Definition>, options?: LibraryOptions<Definition> & {savePlan?: false; detach?: false}]
	): Promise<ResultOf<Definition>>;
	(...words: [...Positional<Definition>, options: LibraryOptions<Definition>]): Promise<OutcomeOf<Definition>>;
	/** Its name, arguments and options, as data. */
	readonly definition: Definition;
};

/** The function takes the command's arguments in order, and then its options. It rejects only with a `UserError`. */
export function libraryFunction<Definition extends Command>(
	definition: Definition,
	allCommands: Caller['allCommands'],
): LibraryFunction<Definition> {
	const call = async (...words: unknown[]): Promise<unknown> => {
		const count = definition.arguments.length;
		const last = words[count] ?? {};
		if (words.length > count + 1 || typeof last !== 'object' || Array.isArray(last)) {
			const expected = [...definition.arguments, 'an object of options'].join(', ');
			throw new UsageError(`${definition.name} takes ${expected}.`);
		}

		const {signal, onProgress, onWarning, onNote, onEvent, cwd, env, ...options} = last as CallOptions<unknown>;
		assertCallOptions(last);
		const positional = Object.fromEntries(definition.arguments.map((name, index) => [name, words[index]]));
		const callbacks = new Callbacks();
		try {
			const result = await invoke(definition, {...positional, ...options}, {
				signal: AbortSignal.any([callbacks.failure, ...signal ? [signal] : []]),
				onProgress: onProgress && callbacks.watch(onProgress),
				onWarning: onWarning && callbacks.watch(onWarning),
				onNote: onNote && callbacks.watch(onNote),
				onEvent: callbacks.watch(event => onEvent?.(asJson(event))),
				cwd,
				env,
				allCommands,
			});
			callbacks.failure.throwIfAborted();
			return asJson(result);
		} catch (error) {
			throw callbacks.failure.aborted ? asUserError(callbacks.failure.reason) : asUserError(error, signal);
		} finally {
			callbacks.close();
		}
	};

	return Object.assign(call, {definition}) as LibraryFunction<Definition>;
}

const callOptionTypes: Record<Exclude<keyof CallOptions, 'signal'>, string> = {
	onProgress: 'function',
	onWarning: 'function',
	onNote: 'function',
	onEvent: 'function',
	cwd: 'string',
	env: 'object',
};

function assertCallOptions(options: CallOptions<unknown>): void {
	if (options.signal !== undefined && !(options.signal instanceof AbortSignal)) {
		throw new UsageError('The option signal must be an AbortSignal, such as an AbortController\'s signal.');
	}

	for (const [name, type] of Object.entries(callOptionTypes)) {
		if (!['undefined', type].includes(typeof options[name as keyof CallOptions])) {
			throw new UsageError(`The option ${name} must be of the type ${type}.`);
		}
	}
}

/** An async callback that rejects ends the call, as one that throws does. Unhandled, it would end the process. */
class Callbacks {
	private readonly controller = new AbortController();
	private isClosed = false;

	get failure(): AbortSignal {
		return this.controller.signal;
	}

	watch<Value>(callback: (value: Value) => unknown): (value: Value) => void {
		return value => {
			void Promise.resolve(callback(value)).catch((error: unknown) => {
				// No call is left to report it, and it must not be lost.
				if (this.isClosed) {
					throw error;
				}

				this.controller.abort(error);
			});
		};
	}

	close(): void {
		this.isClosed = true;
	}
}

/** Exactly what a reader of `--json` gets: no undefined, and null for a number that is not finite. */
// eslint-disable-next-line unicorn/prefer-structured-clone -- A clone would keep them.
const asJson = (value: unknown): unknown => value === undefined ? value : JSON.parse(JSON.stringify(value));
