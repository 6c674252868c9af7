import type {Command} from 'commander';
import {PlanDirectory} from '../requests/parts/directory.js';
import {finishPlan} from '../requests/parts/finish.js';
import {verifyAndStore} from '../run/verdicts.js';
import {withControl} from './support/control.js';
import {printFinished} from './support/finished.js';
import {type JsonFlag, path} from './support/flags.js';

export function define(command: Command): void {
	command
		.argument('<plan>', 'the directory that --save-plan or --detach printed', path)
		.option('--keep', 'keep the result and the logs there, so that this command can be run again')
		.action(async (plan: string, flags: JsonFlag & {keep?: boolean}) => {
			const directory = PlanDirectory.at(plan);
			const result = await withControl({jobs: 1}, async control => finishPlan(directory, verifyAndStore, control));
			printFinished(result, flags, flags.keep ? undefined : directory);
		});
}
