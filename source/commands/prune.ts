import {type Command, Option} from 'commander';
import {UsageError} from '../checkpoint/errors.js';
import {formatSize, plural} from '../text/format.js';
import {type Decision, type PruneOptions, prune} from '../retention/prune.js';
import {requireRoot} from '../runs/root.js';
import {stepOf} from '../runs/save.js';
import {withControl} from './runners/control.js';
import {
	type JsonFlag, type ReadFlags, addReadFlags, path, positiveInteger,
} from './flags/common.js';
import {columns, fail, printResult} from './output/print.js';
import {addRunFlags} from './flags/run.js';

type Flags = JsonFlag & ReadFlags & PruneOptions;

export function define(command: Command): void {
	command
		.argument('<dir>', 'a run directory', path)
		.option('--keep-last <k>', 'keep the newest K', positiveInteger)
		.option('--keep-every <steps>', 'keep those whose step is a multiple of this', positiveInteger)
		.addOption(new Option('--only <name>', 'delete this checkpoint, in place of a policy; may be repeated')
			.argParser((name, earlier: string[] | undefined) => [...earlier ?? [], name]).conflicts(['keepLast', 'keepEvery']))
		.option('--yes', 'delete; without it, only print what would be deleted');
	addReadFlags(addRunFlags(command)).action(run);
}

async function run(directory: string, flags: Flags): Promise<void> {
	if (flags.keepLast === undefined && flags.keepEvery === undefined && flags.only === undefined) {
		throw new UsageError('Say what to keep, with --keep-last or --keep-every.');
	}

	const root = await requireRoot(directory);
	const decisions = await withControl(flags, async control => prune(root, flags, control));
	const doomed = decisions.filter(({keptBecause}) => keptBecause === undefined);
	const kept = decisions.filter(({keptBecause}) => keptBecause !== undefined);
	const bytes = doomed.reduce((sum, decision) => sum + sizeOf(decision), 0);
	const json = {
		dry_run: !flags.yes, deleted: doomed.map(decision => decisionJson(decision)), kept: kept.map(decision => decisionJson(decision)), bytes,
	};
	const total = `${plural(doomed.length, 'checkpoint')}, ${formatSize(bytes)}`;
	printResult(json, flags.json, () => [
		...columns(decisions.map(decision => [decision.keptBecause === undefined ? 'delete' : 'keep', decision.save.name, formatSize(sizeOf(decision)), decision.keptBecause ?? '']), [2]),
		flags.yes ? `Deleted ${total}.` : `Would delete ${total}.${doomed.length > 0 ? ' Add --yes to do it.' : ''}`,
	]);

	if (flags.only && kept.length > 0) {
		fail(kept.map(({save, keptBecause}) => `${save.name} was not deleted: ${keptBecause}.`).join('\n'));
	}
}

const sizeOf = ({save}: Decision): number => save.isLink ? 0 : save.fileSummary?.bytes ?? 0;

function decisionJson(decision: Decision): Record<string, unknown> {
	const {save, status, keptBecause} = decision;
	return {
		name: save.name, path: save.path, step: stepOf(save) ?? null, status, bytes: sizeOf(decision), reason: keptBecause,
	};
}
