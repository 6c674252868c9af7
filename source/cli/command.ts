// What the command line adds to a command's definition.
import type {Readable, Writable} from 'node:stream';
import type {Command, Context, OptionTable, Resolved} from '../api/define/command.js';
import type {Environment} from '../core/environment.js';
import type {ChildMessage} from '../watch/jobs/messages.js';
import type {Output} from './output.js';

export type Stream = Pick<Writable, 'write'> & {isTTY?: boolean; columns?: number};

/** All that a command line can reach outside itself. */
export type Host = {
	stdout: Stream;
	stderr: Stream;
	stdin?: Readable & {isTTY?: boolean};
	env?: Environment;
	cwd?: string;
	signal?: AbortSignal;
	/** If the app forked this command, it is told of everything, and nothing is printed. */
	parent?: {send: (message: ChildMessage) => void; isPaused: () => boolean};
	/** Present if the command has a process to itself. */
	ownProcess?: {beginJob: () => void; beginWatching: () => void; kill: () => void};
};

export type CliCommand<
	Table extends OptionTable = OptionTable,
	Result = unknown,
	Event = unknown,
> = Omit<Command<Table>, 'run'> & {
	/** It prints JSON whenever stdout is not a terminal. */
	isJsonInPipe?: boolean;
	/** Its one argument may be given several times, and it then runs once for each. */
	isRepeatable?: boolean;
	/** What to say to words that it has no place for. */
	explainExcess?: (words: string[]) => string;
	/* eslint-disable @typescript-eslint/method-signature-style -- So that any of them is a `CliCommand`. */
	run(options: Resolved<Table>, context: Context<Event>, output: Output): Promise<Result>;
	/** The result for people. Without this, it is printed as JSON. */
	lines?(result: Result, options: Resolved<Table>): string[];
	/** By default it is 0. It may say why it is not. */
	exitStatus?(result: Result, options: Resolved<Table>, output: Output): number;
	/* eslint-enable @typescript-eslint/method-signature-style */
};

export function cliCommand<const Table extends OptionTable, Result, Event>(
	command: CliCommand<Table, Result, Event>,
): CliCommand<Table, Result, Event> {
	return command;
}
