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
		const positional = Object.fromEntries(definition.arguments.map((name, index) => [name, words[index]]));
		const given = {...positional, ...options};
		try {
			const caller = {signal, onProgress, onWarning, onNote, cwd, env, allCommands};
			return asJson(await invoke(definition, given, {...caller, onEvent: event => onEvent?.(asJson(event))}));
		} catch (error) {
			throw asUserError(error, signal);
		}
	};

	return Object.assign(call, {definition}) as LibraryFunction<Definition>;
}

/** Exactly what a reader of `--json` gets: no undefined, and null for a number that is not finite. */
// eslint-disable-next-line unicorn/prefer-structured-clone -- A clone would keep them.
const asJson = (value: unknown): unknown => value === undefined ? value : JSON.parse(JSON.stringify(value));
