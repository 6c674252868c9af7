import {type Command, InvalidArgumentError} from 'commander';
import {peakRssKb} from '../storage/host/memory.js';
import {PlanDirectory} from '../output/parts/directory.js';
import {runPart} from '../output/parts/run-part.js';
import {loadPlan} from '../output/parts/saved-plan.js';
import {withControl} from './runners/control.js';
import {
	type JsonFlag, type ReadFlags, addReadFlags, path,
} from './flags/common.js';
import {printResult} from './output/print.js';
import {withInputs} from './runners/inputs.js';

export const examples = ['ckptop run-part "$plan" 0', 'ckptop run-part "$plan" "$JOB_COMPLETION_INDEX" --jobs 4'];

export function define(command: Command): void {
	command
		.argument('<plan>', 'the directory that --save-plan printed', path)
		.argument('<part>', 'which part, counted from 0', partNumber);
	addReadFlags(command).action(run);
}

async function run(plan: string, part: number, flags: JsonFlag & ReadFlags): Promise<void> {
	const directory = PlanDirectory.at(plan);
	const saved = directory.has('result') ? undefined : loadPlan(directory);
	const didWork = saved !== undefined && await withControl(flags, async control =>
		withInputs(saved.sources, async () => runPart(saved, directory, part, control)));

	const seconds = Number((performance.now() / 1000).toFixed(3));
	const line = didWork ? `Part ${part} is done, in ${seconds.toFixed(1)} s` : `Part ${part} was already done`;
	printResult({plan, part, already_done: !didWork, seconds, peak_rss_kb: peakRssKb()}, flags.json, () => [line]);
}

function partNumber(text: string): number {
	if (!/^\d+$/.test(text)) {
		throw new InvalidArgumentError('It must be a whole number, 0 or more.');
	}

	return Number(text);
}
