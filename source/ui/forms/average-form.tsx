import type {ReactNode} from 'react';
import {averageCommand} from '../../api/average.js';
import type {CommandValues} from '../../api/define/command-line.js';
import {resolvePath} from '../../api/define/types.js';
import {plural} from '../../core/text.js';
import {type Weighting, averageWeights, defaultAlpha} from '../../models/conversions/average-weights.js';
import {outputName, stepOf} from '../../runs/save.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {BarList} from '../components/bars.js';
import {useServices} from '../context.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import {useCommandForm} from './command-form.js';
import {Form} from './form.js';
import {PlanDetails, PlanSummary} from './plan.js';
import {modelSettings, modelSuffix, placeIf, useAwaitedInspection, useOutputSettings} from './settings.js';

const methods = new Map([
	['uniform', 'Each weighs the same.'],
	['wma', 'The weight grows evenly towards the newest.'],
	['ema', 'Each weighs 1 - alpha times the one after it.'],
	['sqrt', 'Mimics a 1-sqrt decay of the learning rate: the oldest weighs most.'],
]);

/** `targets` run from oldest to newest. */
export function AverageForm({targets}: {targets: ActionTarget[]}): ReactNode {
	const {watch} = useServices();
	const {result: inspection, isRead} = useAwaitedInspection(targets.at(-1)!.save);
	const outputSettings = useOutputSettings(targets);
	const reads = targets.map(({save}) => save.path);
	const span = spanOf(targets);
	const check = (given: WeightingText): unknown => averageWeights(targets.length, weightingOf(given));

	const {fields, values, jobs, preview} = useCommandForm(averageCommand, {
		fixed: {checkpoints: reads},
		settings(edited) {
			const {method = 'uniform', weights} = edited;
			const suffix = (weights?.trim() ? '-custom' : '') + (method === 'uniform' ? '' : `-${method}`);
			const name = `average-${span}${suffix}${modelSuffix(edited)}`;
			const {destination, others} = outputSettings(name, edited.output);
			return {
				method: {unset: 'uniform', choices: methods},
				alpha: {...placeIf(method === 'ema'), unset: `${defaultAlpha}`, check: alpha => check({alpha})},
				weights: {unset: 'your own, oldest first', check: text => check({weights: text})},
				output: destination,
				...modelSettings(inspection, edited),
				raw: {place: 'more'},
				...others,
			};
		},
		jobs(given) {
			const destination = resolvePath(given.output!);
			const argv = jobArguments(averageCommand, {...given, output: destination}, watch.options);
			return isRead ? [{kind: 'average', subject: `${span} (${reads.length})`, argv, reads, destination}] : [];
		},
	});

	// However many bars there are, a refusal must be in view.
	const bars = jobs.length > 0 && <WeightBars targets={targets} weighting={weightingOf(values)}/>;
	const content = (
		<>
			{preview.refusal === undefined && bars}
			<PlanSummary preview={preview}/>
			{preview.refusal !== undefined && bars}
			<PlanDetails preview={preview}/>
		</>
	);
	const title = `average ${plural(targets.length, 'checkpoint')}`;
	return <Form title={title} steps={[{fields, content}]} jobs={jobs} preview={preview}/>;
}

/** `100-400` for the steps of one run, and the runs' names for several. */
function spanOf(targets: ActionTarget[]): string {
	const nameOf = ({run, save}: ActionTarget): string | number =>
		spansRuns(targets) ? run.name.replaceAll('/', '-') : stepOf(save) ?? outputName(save);
	return `${nameOf(targets[0]!)}-${nameOf(targets.at(-1)!)}`;
}

type WeightingText = Pick<CommandValues<typeof averageCommand>, keyof Weighting>;

const weightingOf = ({method, alpha, weights}: WeightingText): Weighting => ({
	method,
	alpha: alpha ? Number(alpha) : undefined,
	weights: weights ? String(weights).split(',').map(Number) : undefined,
});

function WeightBars({targets, weighting}: {targets: ActionTarget[]; weighting: Weighting}): ReactNode {
	const weights = averageWeights(targets.length, weighting);
	// On one scale for every method, so that the bars move when it changes.
	const full = Math.max(Math.min(1, 2 / weights.length), ...weights);
	const bars = weights.map((weight, index) =>
		({label: targets[index]!.label, fraction: weight / full, value: `${(100 * weight).toFixed(1)}%`}));
	return <BarList bars={bars}/>;
}
