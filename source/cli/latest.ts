import process from 'node:process';
import type {Command} from 'commander';
import {UsageError, UserError} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import {bestSaves, newestGood} from '../runs/choose.js';
import {type Run, openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {type Row, rowJson} from '../runs/rows.js';
import {isResumable} from '../runs/save.js';
import {type JsonFlag, type ReadFlags, addReadFlags, path} from './flags/common.js';
import {type MetricFlags, addMetricFlags} from './flags/run.js';
import {printResult, warn} from './output/print.js';
import {withControl} from './runners/control.js';
import {noSavesError, warnOfSkipped} from './runners/inputs.js';

type Flags = JsonFlag & ReadFlags & MetricFlags & {best?: boolean};

export const examples = [
	'python train.py --resume_from_checkpoint "$(ckptop latest run)"',
	'ckptop export "$(ckptop latest run --best)" model',
	'ckptop latest run --best --metric mmlu --mode max',
];

export function define(command: Command): void {
	command
		.argument('[dir]', 'a run directory', path, process.cwd())
		.option('--best', 'print the checkpoint with the best metric, not the newest');
	addReadFlags(addMetricFlags(command)).action(latest);
}

async function latest(directory: string, flags: Flags): Promise<void> {
	if (!flags.best && (flags.metric ?? flags.mode) !== undefined) {
		throw new UsageError('--metric and --mode have no effect without --best.');
	}

	const run = await openRun(await requireRoot(directory), {...flags, isLazy: !flags.best});
	if (run.rows.length === 0) {
		throw await noSavesError(directory, run.root);
	}

	const row = await withControl(flags, async control => choose(run, flags, control));
	if (!row) {
		throw new UserError('no-good-checkpoint', `${run.root} holds no checkpoint that verifies.`, {path: run.root});
	}

	const {save, anomaly} = row;
	if (run.orderNote !== undefined) {
		warn(run.orderNote);
	}

	if (anomaly !== undefined) {
		warn(`${save.name} verifies, but is odd: ${anomaly}. \`ckptop history\` shows more.`);
	}

	if (!flags.best && isResumable(save) === false) {
		const lacks = save.metadata?.lacks?.join(' and ');
		warn(`${save.name} holds weights only: to resume, the trainer would also need ${lacks}.`);
	}

	// A save that has not been read has no metrics yet, so the newest cannot be called the best.
	const isBest = run.rows.every(other => other.save.metadata) ? row.isBest : undefined;
	printResult(rowJson({...row, status: 'ok', isBest}), flags.json, () => [save.path]);
}

async function choose(run: Run, {best}: Flags, control: Control): Promise<Row | undefined> {
	if (!best) {
		return newestGood(run, control, {onSkip: warnOfSkipped});
	}

	const [row] = await bestSaves(run, 1, control, {onSkip: warnOfSkipped});
	return row;
}
