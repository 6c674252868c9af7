import {type ReactNode, useEffect, useRef} from 'react';
import {averageCommand} from '../../api/average.js';
import type {CommandValues} from '../../api/define/command-line.js';
import {resolvePath} from '../../api/define/types.js';
import {plural} from '../../core/text.js';
import {type Weighting, averageWeights, defaultAlpha} from '../../models/conversions/average-weights.js';
import {mergeMethodNames, mergeMethods} from '../../models/conversions/merge/methods.js';
import {outputName, stepOf} from '../../runs/save.js';
import {jobArguments} from '../../watch/jobs/arguments.js';
import {BarList} from '../components/bars.js';
import {useScreenState, useServices} from '../context.js';
import {lineText} from '../input/line-editing.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import {useCommandForm} from './command-form.js';
import type {FieldEntry} from './fields.js';
import {Form} from './form.js';
import {type InputsProps, MergeForm} from './merge-form.js';
import {PlanDetails, PlanSummary} from './plan.js';
import {modelSettings, modelSuffix, placeIf, useAwaitedInspection, useOutputSettings} from './settings.js';

// A linear merge is an average with weights.
const merges = mergeMethodNames.filter(name => name !== 'linear');

const methods = new Map([
	['uniform', 'Each weighs the same.'],
	['wma', 'The weight grows evenly towards the newest.'],
	['ema', 'Each weighs 1 - alpha times the one after it.'],
	['sqrt', 'Mimics a 1-sqrt decay of the learning rate: the oldest weighs most.'],
	...merges.map(name => [name, `It ${mergeMethods[name].description}.`] as const),
]);

const methodField = {unset: 'uniform', choices: methods};

/** `targets` run from oldest to newest. */
export function AverageForm({targets}: {targets: ActionTarget[]}): ReactNode {
	const {result: inspection, isRead} = useAwaitedInspection(targets.at(-1)!.save);
	const [{weights, ...entries}, setEntries] = useScreenState<Record<string, FieldEntry>>('entries', {});
	const method = merges.find(name => entries['method'] && name === lineText(entries['method'].line));
	const isMerge = method !== undefined;
	const wasMerge = useRef(isMerge);
	// An average's weights take the place of its method, and a merge's do not, so they are not carried over.
	useEffect(() => {
		if (wasMerge.current !== isMerge && weights) {
			setEntries(entries);
		}

		wasMerge.current = isMerge;
	});

	const props = {targets, span: spanOf(targets), inspection, isRead, methodField};
	return method ? <MergeForm {...props} method={method}/> : <MeanForm {...props}/>;
}

function MeanForm({targets, span, inspection, isRead, methodField}: InputsProps): ReactNode {
	const {watch} = useServices();
	const outputSettings = useOutputSettings(targets);
	const reads = targets.map(({save}) => save.path);
	const check = (given: WeightingText): unknown => averageWeights(targets.length, weightingOf(given));

	const {fields, values, jobs, preview} = useCommandForm(averageCommand, {
		fixed: {checkpoints: reads},
		settings(edited) {
			const {method = 'uniform', weights} = edited;
			const suffix = (weights?.trim() ? '-custom' : '') + (method === 'uniform' ? '' : `-${method}`);
			const name = `average-${span}${suffix}${modelSuffix(edited)}`;
			const {destination, others} = outputSettings(name, edited.output);
			return {
				method: methodField,
				alpha: {...placeIf(method === 'ema'), unset: `${defaultAlpha}`, check: alpha => check({alpha})},
				weights: {unset: 'your own, oldest first', check: text => check({weights: text})},
				output: destination,
				dtype: {unset: 'as the inputs'},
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
