import type {ReactNode} from 'react';
import {messageOf} from '../../core/errors.js';
import {plural} from '../../core/text.js';
import {averageWeights} from '../../models/conversions/average-weights.js';
import {outputName, stepOf} from '../../runs/save.js';
import {averageArguments} from '../../watch/jobs/command-line.js';
import {BarList} from '../components/bars.js';
import {useServices} from '../context.js';
import {type ActionTarget, spansRuns} from '../targets.js';
import {type FormField, fieldsOf, firstProblem, useChoiceField, useTextField} from './fields.js';
import {Form} from './form.js';
import {floatDtypes, useModelFields} from './model-fields.js';
import {useOutputFields} from './output-fields.js';
import {CommandLine, MappingChanges, PlanSummary, PlannedFiles} from './plan.js';
import {type FormJob, usePreview} from './preview.js';

type Weighting = Parameters<typeof averageWeights>[1];

/** `targets` run from oldest to newest. */
export function AverageForm({targets}: {targets: ActionTarget[]}): ReactNode {
	const {watch} = useServices();
	const {weighting, fields: weightingFields} = useWeightingFields(targets.length);
	const span = spanOf(targets);
	const suffix = weighting.method === 'uniform' ? '' : `-${weighting.method ?? 'custom'}`;
	const model = useModelFields(targets.at(-1)!.save);
	const output = useOutputFields(`average-${span}${suffix}${model.suffix}`, targets);
	const dtype = useChoiceField('Dtype', [
		{label: 'same', value: 'same', hint: 'The inputs\' own. A narrower one can round away their differences.'},
		...floatDtypes,
	]);
	const isValid = firstProblem([...weightingFields, output.destination]) === undefined;

	const sources = targets.map(({save}) => save.path);
	const request = {...output.request, ...model.request, ...weighting, sources, dtype: dtype.value};
	const job: FormJob = {
		kind: 'average',
		subject: `${targets.length} of ${span}`,
		argv: averageArguments(request, watch.options),
		reads: sources,
		destination: request.destination,
	};
	const preview = usePreview(isValid && model.request ? job : undefined);
	const fields = [...weightingFields, output.destination, dtype, ...model.fieldsGiven(preview), ...output.lastFields];

	// However many bars there are, a refusal must be in view.
	const bars = isValid && <WeightBars targets={targets} weights={averageWeights(targets.length, weighting)}/>;
	const content = (
		<>
			{preview.refusal === undefined && bars}
			<PlanSummary preview={preview}/>
			<CommandLine preview={preview}/>
			{preview.refusal !== undefined && bars}
			<MappingChanges preview={preview}/>
			<PlannedFiles preview={preview}/>
		</>
	);
	const title = `average ${plural(targets.length, 'checkpoint')}`;
	return <Form title={title} steps={[{fields, content}]} jobs={[job]} preview={preview}/>;
}

/** `100-400` for the steps of one run, and the runs' names for several. */
function spanOf(targets: ActionTarget[]): string {
	const nameOf = ({run, save}: ActionTarget): string | number =>
		spansRuns(targets) ? run.name.replaceAll('/', '-') : stepOf(save) ?? outputName(save);
	return `${nameOf(targets[0]!)}-${nameOf(targets.at(-1)!)}`;
}

function useWeightingFields(count: number): {weighting: Weighting; fields: FormField[]} {
	const method = useChoiceField<Weighting['method']>('Method', [
		{label: 'uniform', value: 'uniform', hint: 'Each weighs the same.'},
		{label: 'wma', value: 'wma', hint: 'The weight grows evenly towards the newest.'},
		{label: 'ema', value: 'ema', hint: 'Each weighs 1 - alpha times the one after it.'},
		{label: 'sqrt', value: 'sqrt', hint: 'Mimics a 1-sqrt decay of the learning rate: the oldest weighs most.'},
		{label: 'custom', value: undefined, hint: 'Weights of your own.'},
	]);
	const alpha = useTextField('Alpha', {
		kind: 'number',
		suggestion: '0.2',
		check: text => whyRefused(count, emaOf(text)),
	});
	const weights = useTextField('Weights', {
		hint: 'Oldest first, with commas. They are scaled to sum to 1.',
		suggestion: Array.from({length: count}, () => 1).join(','),
		check: text => whyRefused(count, customOf(text)),
	});

	if (method.value === undefined) {
		return {weighting: customOf(weights.value), fields: [method, weights]};
	}

	const isEma = method.value === 'ema';
	return {weighting: isEma ? emaOf(alpha.value) : {method: method.value}, fields: fieldsOf(method, isEma && alpha)};
}

const toNumber = (text: string): number => text.trim() === '' ? Number.NaN : Number(text);
const emaOf = (text: string): Weighting => ({method: 'ema', alpha: toNumber(text)});
const customOf = (text: string): Weighting => ({weights: text.split(',').map(part => toNumber(part))});

function whyRefused(count: number, weighting: Weighting): string | undefined {
	if ([weighting.alpha, ...weighting.weights ?? []].some(value => Number.isNaN(value))) {
		return 'Write numbers here.';
	}

	try {
		averageWeights(count, weighting);
		return undefined;
	} catch (error) {
		return messageOf(error);
	}
}

function WeightBars({targets, weights}: {targets: ActionTarget[]; weights: number[]}): ReactNode {
	// On one scale for every method, so that the bars move when it changes.
	const full = Math.max(Math.min(1, 2 / weights.length), ...weights);
	const bars = weights.map((weight, index) =>
		({label: targets[index]!.label, fraction: weight / full, value: `${(100 * weight).toFixed(1)}%`}));
	return <BarList bars={bars}/>;
}
