// The options that several commands share, by task.
import os from 'node:os';
import {allowableCodes} from '../../core/allow.js';
import type {ErrorCode} from '../../core/error-codes.js';
import {defaultStallSeconds} from '../../runs/status.js';
import {optionGroup} from '../define/command.js';
import {types} from '../define/types.js';

export const runDirectory = {type: types.path, default: '.', help: 'a run directory'} as const;

export const sourceOptions = optionGroup('Source', {
	key: {type: types.text, help: 'which weights to take where there are several, such as ema or critic'},
	manifest: {type: types.text, help: 'which version of a forge repository to take'},
});

export const metricOptions = optionGroup('Ranking', {
	metric: {type: types.text, help: 'the metric to rank by (default: the trainer\'s own, or the validation loss)'},
	mode: {type: types.choice(['min', 'max']), help: 'whether a lower or a higher value is better'},
});

/** For a command that ranks only if it is asked for the best. */
export const bestMetricOptions = {
	metric: {...metricOptions.metric, needs: ['best']},
	mode: {...metricOptions.mode, needs: ['best']},
};

export const runOptions = optionGroup('Run', {
	logs: {
		type: types.list(types.path, 'repeated'),
		placeholder: 'path',
		help: 'the run\'s TensorBoard, W&B or JSON-lines log, or its folder (default: sought in and beside the run)',
	},
	stallAfter: {
		type: types.positiveNumber,
		placeholder: 'seconds',
		env: 'CKPTOP_STALL_AFTER',
		default: defaultStallSeconds,
		help: 'an unfinished save that has not grown for this long has stalled',
	},
	keptDir: {type: types.path, env: 'CKPTOP_KEPT_DIR', help: 'where pinned copies go (default: <DIR>-kept)'},
});

/** For every command that reads tensor data. `context.control()` applies them. */
export const readOptions = optionGroup('Resources', {
	// A few workers saturate a disk, and the other cores of a training host belong to the run.
	jobs: {
		type: types.count,
		env: 'CKPTOP_JOBS',
		default: Math.min(4, os.availableParallelism()),
		help: 'worker threads (default: the cores, up to 4)',
	},
	maxRate: {type: types.positiveSize, env: 'CKPTOP_MAX_RATE', help: 'read at most this much a second'},
});

export const guardOptions = optionGroup('Resources', {
	memoryFloor: {type: types.size, env: 'CKPTOP_MEMORY_FLOOR', default: '1GiB', help: 'host memory to leave free'},
	allowLarge: {
		type: types.switch,
		env: 'CKPTOP_ALLOW_LARGE',
		default: false,
		help: 'run even without memory headroom',
	},
	offRoot: {
		type: types.switch, env: 'CKPTOP_OFF_ROOT', default: false, help: 'refuse a destination on the root filesystem',
	},
});

/** Lets refusals with these codes through. See `refuseUnlessAllowed`. */
export const allowOption = (codes: readonly ErrorCode[], help: string) =>
	({type: types.list(types.choice(codes), 'repeated'), placeholder: 'code', help});

/** For every command that writes a checkpoint. */
export const writeOptions = {
	...optionGroup('Writing', {
		dryRun: {type: types.switch, help: 'print the plan and write nothing'},
		overwrite: {type: types.switch, help: 'replace the destination, once the new one is complete'},
		verify: {type: types.switch, default: true, help: 'do not check the checksums of what is read'},
		allow: allowOption(allowableCodes, 'write in spite of the refusal with this code, which becomes a warning'),
	}),
	...readOptions,
	...guardOptions,
};

export const pinOptions = {
	pins: {type: types.switch, help: 'include the pins of checkpoints that the run no longer has'},
	keptDir: runOptions.keptDir,
};
