// What the command line adds to a command's definition.
import {
	type Command, type Context, type OptionTable, type Resolved, generalGroup, optionGroup,
} from '../api/define/command.js';
import {types} from '../api/define/types.js';
import type {Printer} from './output.js';

export type CliCommand<
	Table extends OptionTable = OptionTable,
	Result = unknown,
	Event = unknown,
> = Omit<Command<Table>, 'run'> & {
	/** It prints JSON whenever stdout is not a terminal. */
	isJsonInPipe?: boolean;
	/** Its one argument may be given several times, and it then runs once for each. */
	isRepeatable?: boolean;
	/** An option with a list of values, which may also be given without its flag. */
	optionOfWords?: string;
	run(options: Resolved<Table>, context: Context<Event>, output: Printer): Promise<Result>;
	/** The result for people. Without this, it is printed as JSON. */
	lines?(result: Result, options: Resolved<Table>): string[];
	/** By default it is 0. It may say why it is not. */
	exitStatus?(result: Result, options: Resolved<Table>, output: Printer): number;
};

export const jsonOption = optionGroup(generalGroup, {json: {type: types.switch, help: 'print JSON'}});

/** Infers the types of the options and the result, for the printers. */
export function cliCommand<const Table extends OptionTable, Result, Event>(command: CliCommand<Table, Result, Event>) {
	return command;
}
