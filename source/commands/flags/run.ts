import {type Command, InvalidArgumentError, Option} from 'commander';
import {defaultStallSeconds} from '../../runs/status.js';
import {number, path} from './common.js';

export type RunFlags = {stallAfter: number; keptDir?: string};

export function addKeptFlag(command: Command): Command {
	return command.addOption(new Option('--kept-dir <dir>', 'where pinned copies go (default: <DIR>-kept)').env('CKPTOP_KEPT_DIR').argParser(path));
}

export function addStallFlag(command: Command): Command {
	const description = 'an unfinished save that has not grown for this long has stalled';
	return command.addOption(new Option('--stall-after <seconds>', description).env('CKPTOP_STALL_AFTER').argParser(seconds).default(defaultStallSeconds));
}

/** For the commands that look at a whole run. */
export const addRunFlags = (command: Command): Command => addKeptFlag(addStallFlag(command));

function seconds(text: string): number {
	if (number(text) <= 0) {
		throw new InvalidArgumentError('It must be more than 0.');
	}

	return number(text);
}
