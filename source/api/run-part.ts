import {mention} from '../core/mentions.js';
import {peakRssKb} from '../storage/host/memory.js';
import {defineCommand} from './define/command.js';
import {types} from './define/types.js';
import {withInputs} from './shared/inputs.js';
import {readOptions} from './shared/options.js';

export type PartResult = {plan: string; part: number; already_done: boolean; seconds: number; peak_rss_kb: number};

export const runPartCommand = defineCommand({
	name: 'run-part',
	summary: `Do one part of a plan from ${mention('savePlan')} or ${mention('slurm')}`,
	arguments: ['plan', 'part'],
	options: {
		plan: {type: types.path, isRequired: true, help: `the directory that ${mention('savePlan')} printed`},
		part: {type: types.index, isRequired: true, help: 'which part, counted from 0'},
		...readOptions,
	},
	examples: ['ckptop run-part "$plan" 0', 'ckptop run-part "$plan" "$JOB_COMPLETION_INDEX" --jobs 4'],
	async run({plan, part}, context): Promise<PartResult> {
		const {PlanDirectory} = await import('../output/parts/directory.js');
		const {runPlanPart} = await import('../output/parts/run-part.js');
		const {loadPlan} = await import('../output/parts/saved-plan.js');
		const directory = PlanDirectory.at(plan);
		const saved = directory.has('result') ? undefined : loadPlan(directory);
		const control = context.control();
		const didWork = saved
			&& await withInputs(saved.sources, async () => runPlanPart(saved, directory, part, control));
		const seconds = (Date.now() - context.startedAt) / 1000;
		return {plan, part, already_done: !didWork, seconds, peak_rss_kb: peakRssKb()};
	},
});
