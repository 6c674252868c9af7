import {mention} from '../core/mentions.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';

export const finishCommand = defineCommand({
	name: 'finish',
	summary: 'Commit a plan whose parts are all done, and print its result',
	arguments: ['plan'],
	options: {
		plan: {
			type: types.path,
			isRequired: true,
			help: `the directory that ${mention('savePlan')} or ${mention('detach')} printed`,
		},
		keep: {type: types.switch, help: 'keep the result and the logs there, so that this command can be run again'},
	},
	examples: ['ckptop finish "$plan"', 'ckptop finish "$plan" --keep --json'],
	async run({plan, keep}, context) {
		const {PlanDirectory} = await import('../output/parts/directory.js');
		const {finishPlan} = await import('../output/parts/finish.js');
		const {verifyAndStore} = await import('../runs/verify-save.js');
		const {resultOfPlan} = await import('./shared/parts.js');
		const directory = PlanDirectory.at(plan);
		const result = await finishPlan(directory, {verify: verifyAndStore, control: context.control()});
		return resultOfPlan(result, keep ? undefined : directory, context);
	},
});
