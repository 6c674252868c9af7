import {type Command, InvalidArgumentError, Option} from 'commander';
import {split} from 'shlex';
import {UsageError, messageOf} from '../../core/errors.js';
import {findReservedOption} from '../../output/slurm/sbatch-options.js';
import {defaultParts} from '../../engine/split.js';
import {path, positiveInteger} from './common.js';

export type SplitFlags = {
	slurm?: boolean;
	savePlan?: boolean;
	parts?: number;
	sbatchArgs?: string[];
	detach?: boolean;
	planHome?: string;
};

// A part writes whole files, so the writer must then choose a shard size that gives each part an even share.
const inParts = {inParts: true};

const planHomeHelp = 'for verify and buckets: where to save the plan; every node must see it '
	+ '(default: the state directory)';

/** For the commands whose work can be split over machines. */
export function addSplitFlags(command: Command): Command {
	const slurm = new Option('--slurm', 'run it as Slurm jobs, and follow them');
	const savePlan = new Option('--save-plan', 'only save the plan, for run-part and finish under another scheduler');
	return command
		.addOption(slurm.implies(inParts).conflicts('quick'))
		.addOption(savePlan.implies(inParts).conflicts(['slurm', 'quick']))
		.option('--parts <n>', `with either, use at most this many parts (default: ${defaultParts})`, positiveInteger)
		.option('--sbatch-args <text>', 'more options for sbatch, such as "--partition=cpu --time=30"', sbatchOptions)
		.option('--detach', 'print the ids of the Slurm jobs, and do not wait for them')
		.option('--plan-home <dir>', planHomeHelp, path);
}

/** Whether the work is to be done in parts. Only a flag asks for that: merely running under Slurm does not. */
export function isSplit(flags: SplitFlags): boolean {
	const isAsked = flags.slurm === true || flags.savePlan === true;
	if (!flags.slurm && (flags.detach ?? flags.sbatchArgs)) {
		throw new UsageError(`${flags.detach ? '--detach' : '--sbatch-args'} belongs to --slurm.`);
	}

	if (!isAsked && (flags.parts ?? flags.planHome) !== undefined) {
		const flag = flags.parts === undefined ? '--plan-home' : '--parts';
		throw new UsageError(`${flag} belongs to --slurm or --save-plan.`);
	}

	return isAsked;
}

function sbatchOptions(text: string, earlier: string[] = []): string[] {
	let words: string[];
	try {
		words = split(text);
	} catch (error) {
		throw new InvalidArgumentError(`Its quoting is unfinished: ${messageOf(error)}.`);
	}

	const reserved = findReservedOption(words);
	if (reserved) {
		throw new InvalidArgumentError(`It cannot hold ${reserved.long}, since ${reserved.reason}.`);
	}

	return [...earlier, ...words];
}
