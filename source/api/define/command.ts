// What a command is. Its flags, help, completion, form, library function and reference page all derive from this.
import type {Control} from '../../engine/control.js';
import {type ValueType, types} from './types.js';

export type OptionDefinition = {
	type: ValueType;
	/** A phrase in lower case. It may `mention()` other options, and end in `(default: …)` to word the default. */
	help: string;
	/** What a form calls it, if not its name. */
	label?: string;
	/** What the help calls its value, if not the type's word. */
	placeholder?: string;
	/** The heading that it is listed under. A command's main options have none, and come first. */
	group?: string;
	/** Written as a user would give it. A switch that is on by default has a `--no-` flag. */
	default?: string | number | boolean;
	/** The environment variable that replaces the default. */
	env?: string;
	isRequired?: boolean;
	/** It cannot be given with any of these. If one of the two is only a setting, that one is left out. */
	conflicts?: readonly string[];
	/** It has no effect without one of these, so it is refused, or as a setting left out. */
	needs?: readonly string[];
	/** It asks for work, so it is refused without what it needs, as a setting too. */
	isRequest?: boolean;
};

export type OptionTable = Readonly<Record<string, OptionDefinition>>;

type AlwaysSet<Table> = {
	[Name in keyof Table]: Table[Name] extends {isRequired: true} | {default: unknown} ? Name : never;
}[keyof Table];

/** The options as `run` gets them: checked, with absolute paths and with the defaults. */
export type Resolved<Table extends OptionTable> = {
	-readonly [Name in AlwaysSet<Table>]: ReturnType<Table[Name]['type']['parse']>;
} & {
	-readonly [Name in Exclude<keyof Table, AlwaysSet<Table>>]?: ReturnType<Table[Name]['type']['parse']>;
};

/** The options as a caller gives them. */
export type Given<Table extends OptionTable> = {
	-readonly [Name in keyof Table]?: Parameters<Table[Name]['type']['parse']>[0];
};

/** A command's link to its caller. */
export type Context<Event = never> = {
	signal: AbortSignal;
	/** Where relative paths start. The options are resolved already, but a file may name more. */
	cwd: string;
	/** When it was called, in milliseconds since 1970. */
	startedAt: number;
	/** Passes on each message that is not undefined. */
	warn: (...messages: Array<string | undefined>) => void;
	/** Tells people something that is neither a warning nor part of the result. */
	note: (message: string) => void;
	/** For a command whose results come one by one. */
	emit: (event: Event) => void;
	/** For long work, which reports its progress and cleans up when it is cancelled. */
	control: () => Control;
};

export type Command<
	Table extends OptionTable = OptionTable,
	Arguments extends readonly string[] = readonly string[],
	Result = unknown,
	Event = unknown,
> = {
	name: string;
	summary: string;
	/** The options that are given by position, in that order. */
	arguments: Arguments;
	options: Table;
	examples: readonly string[];
	/** Resolves to the object that `--json` prints. Call it through `invoke`, which checks the options. */
	run(options: Resolved<Table>, context: Context<Event>): Promise<Result>;
};

export type CommandOutline = Pick<Command, 'name' | 'arguments' | 'options'>;

export type OptionsOf<Definition extends Command> = Resolved<Definition['options']>;

/** What a command gives if its work was only planned or submitted, and is still to be done in parts. */
export type Launched = {
	/** The destination of a writer. */
	dst?: string;
	/** The checkpoint to verify. */
	path?: string;
	/** The directory for `run-part` and `finish`. */
	plan: string;
	parts: Array<{files: number; bytes: number}>;
	/** The parts that are not done. */
	missing: number[];
	job_ids?: string[];
	/** What was saved or submitted, for people. */
	summary: string;
};

/** Every result that the command can give, `Launched` included. */
export type OutcomeOf<Definition extends Command> = Awaited<ReturnType<Definition['run']>>;

/** The result of a command that does its work, as it does without `savePlan` and `detach`. */
export type ResultOf<Definition extends Command> = Exclude<OutcomeOf<Definition>, Launched>;

export type EventOf<Definition extends Command> = Parameters<Parameters<Definition['run']>[1]['emit']>[0];

/** An option's flag without its dashes, which is also its key in the settings file. */
export function longName(name: string, isNegated = false): string {
	return `${isNegated ? 'no-' : ''}${name.replaceAll(/[A-Z]/g, letter => `-${letter.toLowerCase()}`)}`;
}

/** Puts options under a heading of the help. */
export function optionGroup<const Table extends OptionTable>(group: string, options: Table): Table {
	return Object.fromEntries(Object.entries(options).map(([name, option]) => [name, {...option, group}])) as Table;
}

export const generalGroup = 'General';

export const generalOptions = optionGroup(generalGroup, {
	settings: {
		type: types.path,
		placeholder: 'file',
		env: 'CKPTOP_SETTINGS',
		help: 'a TOML file of defaults for the options (default: $XDG_CONFIG_HOME/ckptop/settings.toml)',
	},
	stateDir: {
		type: types.path,
		env: 'CKPTOP_STATE_DIR',
		help: 'where verdicts, scores and history are kept; a team can share it (default: $XDG_STATE_HOME/ckptop)',
	},
	signRequest: {type: types.switch, default: true, help: 'read a public bucket without credentials'},
});

/** The app imports definitions for its forms and jobs, so `run` imports the code that does heavy work on first use. */
export function defineCommand<
	const Table extends OptionTable,
	const Arguments extends ReadonlyArray<keyof Table & string>,
	Result,
	Event = never,
>(command: Command<Table, Arguments, Result, Event>): Command<Table & typeof generalOptions, Arguments, Result, Event> {
	return {...command, options: {...command.options, ...generalOptions}};
}
