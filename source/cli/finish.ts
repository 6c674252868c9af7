import type {Command} from 'commander';
import {PlanDirectory} from '../output/parts/directory.js';
import {finishPlan} from '../output/parts/finish.js';
import {verifyAndStore} from '../runs/ledger/verdicts.js';
import {withControl} from './runners/control.js';
import {printFinished} from './output/finished.js';
import {type JsonFlag, path} from './flags/common.js';

type Flags = JsonFlag & {keep?: boolean};

export const examples = ['ckptop finish "$plan"', 'ckptop finish "$plan" --keep --json'];

export function define(command: Command): void {
	command
		.argument('<plan>', 'the directory that --save-plan or --detach printed', path)
		.option('--keep', 'keep the result and the logs there, so that this command can be run again')
		.action(finish);
}

async function finish(plan: string, flags: Flags): Promise<void> {
	const directory = PlanDirectory.at(plan);
	const result = await withControl({jobs: 1}, async control =>
		finishPlan(directory, {verify: verifyAndStore, control}));
	printFinished(result, flags, flags.keep ? undefined : directory);
}
