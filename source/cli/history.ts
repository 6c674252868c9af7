import process from 'node:process';
import type {Command} from 'commander';
import {readHistory} from '../runs/history/history.js';
import {openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {whyLogUnread} from '../saves/metrics.js';
import {type JsonFlag, type ReadFlags, addReadFlags, path, positiveInteger} from './flags/common.js';
import {historyLines} from './output/history.js';
import {printResult, warn} from './output/print.js';
import {withControl} from './runners/control.js';
import {noSavesError} from './runners/inputs.js';

type Flags = JsonFlag & ReadFlags & {saves: number; tensor?: string};

export const examples = [
	'ckptop history run',
	'ckptop history run --tensor layers.7.mlp',
	'ckptop history run --json | jq .last_good.path',
];

export function define(command: Command): void {
	addReadFlags(command)
		.argument('[dir]', 'a run directory', path, process.cwd())
		.option('--saves <n>', 'look at no more saves than this, evenly spread over the run', positiveInteger, 100)
		.option('--tensor <text>', 'show the tensors whose names contain this, in place of the layers')
		.action(history);
}

async function history(directory: string, flags: Flags): Promise<void> {
	const run = await openRun(await requireRoot(directory));
	if (run.rows.length === 0) {
		throw await noSavesError(directory, run.root);
	}

	for (const warning of [run.orderNote, whyLogUnread(run.rows.at(-1)!.save.path)]) {
		if (warning !== undefined) {
			warn(warning);
		}
	}

	const result = await withControl(flags, async control => readHistory(run, flags.saves, control));
	printResult(result, flags.json, () => historyLines(result, flags.tensor));
}
