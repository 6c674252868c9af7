import type {History} from '../runs/history/result.js';
import {openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {whyLogUnread} from '../saves/metrics.js';
import {type Context, defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {readOptions, runDirectory, runOptions} from './shared/options.js';
import {noSavesError, runsBelow} from './shared/saves.js';

export const historyCommand = defineCommand({
	name: 'history',
	summary: 'Show how a run changed, and when it went wrong',
	arguments: ['dir'],
	options: {
		dir: runDirectory,
		saves: {type: types.count, default: 100, help: 'look at no more saves than this, evenly spread over the run'},
		tensor: {
			type: types.text,
			placeholder: 'text',
			help: 'show the tensors whose names contain this, in place of the layers',
		},
		partial: {type: types.switch, help: 'report the curves at once, and the history so far as the saves are read'},
		logs: runOptions.logs,
		keptDir: runOptions.keptDir,
		...readOptions,
	},
	examples: [
		'ckptop history run',
		'ckptop history run --tensor layers.7.mlp',
		'ckptop history run --json | jq .last_good.path',
	],
	async run({dir, saves, tensor, partial, logs, keptDir}, context: Context<History>): Promise<History> {
		const {readHistory} = await import('../runs/history/history.js');
		const run = await openRun(await requireRoot(dir), {logs, keptDir});
		if (run.rows.length === 0) {
			throw noSavesError(run.root, await runsBelow(dir, context));
		}

		context.warn(run.orderNote, run.log.problem, whyLogUnread(run.rows.at(-1)!.save.path));
		const onPartial = partial ? context.emit : undefined;
		return readHistory(run, saves, context.control(), {tensorText: tensor, onPartial});
	},
});
