import {UserError} from '../core/errors.js';
import {isResumable, lacksOf} from '../runs/save.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {type SaveResult, saveResult} from './list.js';
import {bestMetricOptions, pinOptions, readOptions, runDirectory, runOptions} from './shared/options.js';
import {chooseSaves} from './shared/saves.js';

export const latestCommand = defineCommand({
	name: 'latest',
	summary: 'Print the newest checkpoint that verifies',
	arguments: ['dir'],
	options: {
		dir: runDirectory,
		best: {
			type: types.switch,
			help: 'print the checkpoint with the best metric, not the newest; in a sweep, of any run',
		},
		...bestMetricOptions,
		...pinOptions,
		logs: runOptions.logs,
		...readOptions,
	},
	examples: [
		'python train.py --resume_from_checkpoint "$(ckptop latest run)"',
		'ckptop export "$(ckptop latest run --best)" model',
		'ckptop latest run --best --metric mmlu --mode max',
	],
	async run({dir, best, ...options}, context): Promise<SaveResult> {
		const [row] = await chooseSaves(dir, {...options, best: best ? 1 : undefined}, context);
		if (!row) {
			throw new UserError('no-good-checkpoint', `${dir} holds no checkpoint that verifies.`, {path: dir});
		}

		const {save, anomaly, suspicion, trouble} = row;
		// Of a save that the alerts blame, the choice has warned already.
		if (anomaly !== undefined && (suspicion === undefined || trouble)) {
			context.warn(`${save.name} verifies, but is odd: ${anomaly}. \`ckptop history\` shows more.`);
		}

		if (!best && isResumable(save) === false) {
			const lacks = lacksOf(save)?.join(' and ');
			context.warn(`${save.name} holds weights only: to resume, the trainer would also need ${lacks}.`);
		}

		return saveResult({...row, status: 'ok'});
	},
});
