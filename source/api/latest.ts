import {UserError} from '../core/errors.js';
import {bestSaves, newestGood} from '../runs/choose.js';
import {openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {isResumable, lacksOf} from '../runs/save.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {type SaveResult, saveResult} from './list.js';
import {noSavesError, warnOfSkipped} from './shared/inputs.js';
import {bestMetricOptions, pinOptions, readOptions, runDirectory} from './shared/options.js';

export const latestCommand = defineCommand({
	name: 'latest',
	summary: 'Print the newest checkpoint that verifies',
	arguments: ['dir'],
	options: {
		dir: runDirectory,
		best: {type: types.switch, help: 'print the checkpoint with the best metric, not the newest'},
		...bestMetricOptions,
		...pinOptions,
		...readOptions,
	},
	examples: [
		'python train.py --resume_from_checkpoint "$(ckptop latest run)"',
		'ckptop export "$(ckptop latest run --best)" model',
		'ckptop latest run --best --metric mmlu --mode max',
	],
	async run({dir, best, ...options}, context): Promise<SaveResult> {
		const run = await openRun(await requireRoot(dir), {...options, scope: best ? 'all' : 'files'});
		if (run.rows.length === 0) {
			throw await noSavesError(dir, run.root);
		}

		const choice = {onSkip: warnOfSkipped(context)};
		const control = context.control();
		const [row] = best ? await bestSaves(run, 1, control, choice) : [await newestGood(run, control, choice)];
		if (!row) {
			throw new UserError('no-good-checkpoint', `${run.root} holds no checkpoint that verifies.`, {path: run.root});
		}

		const {save, anomaly} = row;
		context.warn(run.orderNote);
		if (anomaly !== undefined) {
			context.warn(`${save.name} verifies, but is odd: ${anomaly}. \`ckptop history\` shows more.`);
		}

		if (!best && isResumable(save) === false) {
			const lacks = lacksOf(save)?.join(' and ');
			context.warn(`${save.name} holds weights only: to resume, the trainer would also need ${lacks}.`);
		}

		// A save that has not been read has no metrics yet, so the newest cannot be called the best.
		const isBest = run.rows.every(other => other.save.metadata) ? row.isBest : undefined;
		return saveResult({...row, status: 'ok', isBest});
	},
});
