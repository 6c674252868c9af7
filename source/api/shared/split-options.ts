// The options of the commands whose work can be split over machines.
import {split} from 'shlex';
import {UsageError, messageOf} from '../../core/errors.js';
import {defaultParts} from '../../engine/split.js';
import {findReservedOption} from '../../output/slurm/sbatch-options.js';
import {type Resolved, optionGroup} from '../define/command.js';
import {type ValueType, types} from '../define/types.js';

const sbatchText: ValueType<string, string> = {
	...types.text,
	parse(given, cwd) {
		const reserved = findReservedOption(sbatchWords(types.text.parse(given, cwd)));
		if (reserved) {
			throw new UsageError(`It cannot hold ${reserved.long}, since ${reserved.reason}.`);
		}

		return given;
	},
};

export function sbatchWords(text: string): string[] {
	try {
		return split(text);
	} catch (error) {
		throw new UsageError(`Its quoting is unfinished: ${messageOf(error)}.`);
	}
}

export const splitOptions = optionGroup('Slurm and other schedulers', {
	slurm: {type: types.switch, conflicts: ['quick'], help: 'run it as Slurm jobs, and follow them'},
	sbatchArgs: {
		type: types.list(sbatchText, 'repeated'),
		placeholder: 'text',
		needs: ['slurm'],
		help: 'more options for sbatch, such as "--partition=cpu --time=30"',
	},
	detach: {type: types.switch, needs: ['slurm'], help: 'print the ids of the Slurm jobs, and do not wait for them'},
	savePlan: {
		type: types.switch,
		conflicts: ['slurm', 'quick'],
		help: 'only save the plan, for run-part and finish under another scheduler',
	},
	parts: {
		type: types.count,
		needs: ['slurm', 'savePlan'],
		help: `split the work into at most this many parts (default: ${defaultParts})`,
	},
	planHome: {
		type: types.path,
		needs: ['slurm', 'savePlan'],
		help: 'for verify and buckets: where to save the plan; every node must see it (default: the state directory)',
	},
});

export type SplitOptions = Resolved<typeof splitOptions>;

/** Whether the work is to be done in parts. Only an option asks for that: merely running under Slurm does not. */
export const isSplit = ({slurm, savePlan}: SplitOptions): boolean => slurm === true || savePlan === true;
