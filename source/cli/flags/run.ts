import {type Command, InvalidArgumentError, Option} from 'commander';
import type {MetricChoice} from '../../runs/ranking.js';
import {defaultStallSeconds} from '../../runs/status.js';
import {number, path} from './common.js';

export type RunFlags = {stallAfter: number; keptDir?: string};

export type MetricFlags = MetricChoice;

export function addKeptFlag(command: Command): Command {
	const option = new Option('--kept-dir <dir>', 'where pinned copies go (default: <DIR>-kept)');
	return command.addOption(option.env('CKPTOP_KEPT_DIR').argParser(path));
}

export function addStallFlag(command: Command): Command {
	const description = 'an unfinished save that has not grown for this long has stalled';
	const option = new Option('--stall-after <seconds>', description);
	return command.addOption(option.env('CKPTOP_STALL_AFTER').argParser(seconds).default(defaultStallSeconds));
}

/** For the commands that look at a whole run. */
export const addRunFlags = (command: Command): Command => addKeptFlag(addStallFlag(command));

/** For the commands that rank a run's checkpoints. */
export function addMetricFlags(command: Command): Command {
	return command
		.option('--metric <name>', 'the metric to rank by (default: the trainer\'s own, or the validation loss)')
		.addOption(new Option('--mode <mode>', 'whether a lower or a higher value is better').choices(['min', 'max']));
}

/** For the commands that open the app. */
export function addMouseFlag(command: Command): Command {
	return command.option('--no-mouse', 'leave the mouse to the terminal, for selecting text');
}

function seconds(text: string): number {
	if (number(text) <= 0) {
		throw new InvalidArgumentError('It must be more than 0.');
	}

	return number(text);
}
