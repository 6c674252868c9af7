import {type Command, Option} from 'commander';
import {UsageError, UserError} from '../core/errors.js';
import type {Decision} from '../runs/retention/prune/plan.js';
import {type PruneOptions, prune} from '../runs/retention/prune/prune.js';
import {openRun} from '../runs/read-run.js';
import {requireRoot} from '../runs/root.js';
import {stepOf} from '../runs/save.js';
import {formatSize, plural} from '../core/text.js';
import {type JsonFlag, type ReadFlags, addReadFlags, path, positiveInteger} from './flags/common.js';
import {type MetricFlags, addMetricFlags, addRunFlags} from './flags/run.js';
import {columns} from './output/columns.js';
import {printFailure, printResult, warn} from './output/print.js';
import {withControl} from './runners/control.js';
import {noSavesError} from './runners/inputs.js';

type Flags = JsonFlag & ReadFlags & MetricFlags & PruneOptions;

export const examples = [
	'ckptop prune run --keep-last 3 --keep-every 5000',
	'ckptop prune run --keep-last 1 --keep-best 2 --metric eval_loss --yes',
	'ckptop prune run --only checkpoint-1200 --yes',
];

export function define(command: Command): void {
	const only = new Option('--only <name>', 'delete this checkpoint, in place of a policy; may be repeated')
		.argParser((name, earlier: string[] | undefined) => [...earlier ?? [], name])
		.conflicts(['keepLast', 'keepEvery', 'keepBest']);
	command
		.argument('<dir>', 'a run directory', path)
		.option('--keep-last <k>', 'keep the newest K', positiveInteger)
		.option('--keep-every <steps>', 'keep those whose step is a multiple of this', positiveInteger)
		.option('--keep-best <k>', 'keep the best K by the run\'s metric', positiveInteger)
		.addOption(only)
		.option('--series <name>', 'which series to prune where there are several: the name of any of its saves')
		.option('--leave-unknown', 'where a save holds files that ckptop does not know, delete all but those')
		.option('--yes', 'delete; without it, only print what would be deleted');
	addReadFlags(addRunFlags(addMetricFlags(command))).action(run);
}

async function run(directory: string, flags: Flags): Promise<void> {
	if ((flags.keepLast ?? flags.keepEvery ?? flags.keepBest ?? flags.only) === undefined) {
		throw new UsageError('Say what to keep, with --keep-last, --keep-every or --keep-best.');
	}

	const opened = await openRun(await requireRoot(directory), flags);
	const {decisions, series, warnings} = await withControl(flags, async control => prune(opened, flags, control));
	if (opened.rows.length === 0) {
		const {message} = await noSavesError(directory, opened.root);
		warnings.push(message);
	}

	for (const warning of warnings) {
		warn(warning);
	}

	const deleted = decisions.filter(({keptBecause}) => keptBecause === undefined);
	const kept = decisions.filter(({keptBecause}) => keptBecause !== undefined);
	const bytes = deleted.reduce((sum, decision) => sum + sizeOf(decision), 0);
	const json = {
		dry_run: !flags.yes,
		series: series ?? null,
		deleted: deleted.map(decision => decisionJson(decision)),
		kept: kept.map(decision => decisionJson(decision)),
		bytes,
		warnings,
	};
	const total = `${plural(deleted.length, 'checkpoint')}, ${formatSize(bytes)}`;
	const offer = deleted.length > 0 ? ' Add --yes to do it.' : '';
	printResult(json, flags.json, () => [
		...columns(decisions.map(decision => decisionCells(decision)), [2]),
		flags.yes ? `Deleted ${total}.` : `Would delete ${total}.${offer}`,
	]);

	// The result above is the one JSON object, and already has these reasons.
	if (flags.only && kept.length > 0) {
		const lines = kept.map(({save, keptBecause}) => `${save.name} was not deleted: ${keptBecause}.`);
		printFailure(new UserError('protected', lines.join('\n'), {names: kept.map(({save}) => save.name)}));
	}
}

const sizeOf = ({save}: Decision): number => save.isLink ? 0 : save.fileSummary?.bytes ?? 0;

function decisionCells(decision: Decision): string[] {
	const {save, keptBecause} = decision;
	const names = [save.name, ...save.companions].join(' + ');
	return [keptBecause === undefined ? 'delete' : 'keep', names, formatSize(sizeOf(decision)), keptBecause ?? ''];
}

function decisionJson(decision: Decision): Record<string, unknown> {
	const {save, status, keptBecause} = decision;
	return {
		name: save.name,
		path: save.path,
		companions: save.companions,
		step: stepOf(save) ?? null,
		status,
		bytes: sizeOf(decision),
		reason: keptBecause,
	};
}
