import {messageOf} from '../../checkpoint/errors.js';
import {plural, printable} from '../../text/format.js';
import {averageWeights} from '../../operations/average-weights.js';
import {averageArguments} from '../../jobs/command-line.js';
import type {Row} from '../../runs/rows.js';
import {outputName, stepOf} from '../../runs/save.js';
import {bar} from '../draw/charts.js';
import {
	clamp, clip, pad, widthOf,
} from '../draw/text.js';
import type {Session} from '../session.js';
import {ChoiceField} from './choice-field.js';
import {Layout, Output} from './common-fields.js';
import {Form} from './form.js';
import {TextField} from './text-field.js';

type Weighting = Parameters<typeof averageWeights>[1];

/** `rows` run from oldest to newest. */
export function averageForm(session: Session, rows: Row[], onStart: () => void): Form {
	const saves = rows.map(({save}) => save);
	const span = [saves[0]!, saves.at(-1)!].map(save => stepOf(save) ?? outputName(save)).join('-');
	const method = new ChoiceField<Weighting['method'] | undefined>('Method', [
		{label: 'uniform', value: 'uniform', hint: 'Each weighs the same.'},
		{label: 'wma', value: 'wma', hint: 'The weight grows evenly towards the newest.'},
		{label: 'ema', value: 'ema', hint: 'Each weighs 1 - alpha times the one after it.'},
		{label: 'sqrt', value: 'sqrt', hint: 'Mimics a 1-sqrt decay of the learning rate: the oldest weighs most.'},
		{label: 'custom', value: undefined, hint: 'Weights of your own.'},
	]);
	const weighting = (): Weighting => method.value === undefined
		? {weights: custom.value.split(',').map(text => toNumber(text))}
		: {method: method.value, alpha: method.value === 'ema' ? toNumber(alpha.value) : undefined};
	const check = (text: string): string | undefined => text.split(',').some(part => Number.isNaN(toNumber(part))) ? 'Write numbers here.' : whyRefused(saves.length, weighting());
	const alpha: TextField = new TextField({
		label: 'Alpha', kind: 'number', suggest: () => '0.2', check: text => check(text.replaceAll(',', 'x')),
	});
	const custom: TextField = new TextField({
		label: 'Weights', hint: 'Oldest first, with commas. They are scaled to sum to 1.', suggest: () => saves.map(() => 1).join(','), check,
	});
	const dtype = new ChoiceField('Dtype', ['bfloat16', 'float16', 'float32', 'same'].map(name => ({label: name, value: name})));
	const output = new Output(session, () => `average-${span}${method.value === 'uniform' ? '' : `-${method.value ?? 'custom'}`}`);
	const layout = new Layout();

	return new Form(session, {
		title: `average ${plural(saves.length, 'checkpoint')}`,
		steps: [{
			fields: () => [method, ...(method.value === 'ema' ? [alpha] : []), ...(method.value === undefined ? [custom] : []), output.path, dtype, ...layout.fields, ...output.lastFields],
			draw({width, preview, review}) {
				const bars = drawWeights(saves.map(({name}) => printable(name)), averageWeights(saves.length, weighting()), width);
				// However many bars there are, a refusal must be in view.
				return preview.refusal === undefined ? [...bars, ...review, ...preview.drawFiles(width)] : [...review, ...bars];
			},
		}],
		jobs() {
			const reads = saves.map(({path}) => path);
			const request = {
				...output.request, ...layout.request, ...weighting(), sources: reads, dtype: dtype.value,
			};
			return [{
				kind: 'average', subject: `${saves.length} of ${span}`, argv: averageArguments(request, session.watcher.options), reads, destination: request.destination,
			}];
		},
		onStart,
	});
}

const toNumber = (text: string): number => text.trim() === '' ? Number.NaN : Number(text);

function whyRefused(count: number, weighting: Weighting): string | undefined {
	try {
		averageWeights(count, weighting);
		return undefined;
	} catch (error) {
		return messageOf(error);
	}
}

function drawWeights(names: string[], weights: number[], width: number): string[] {
	const nameWidth = Math.min(Math.floor(width / 2), Math.max(...names.map(name => widthOf(name))));
	const cells = clamp(width - nameWidth - 12, 4, 48);
	// On one scale for every method, so that the bars move when it changes.
	const full = Math.max(Math.min(1, 2 / weights.length), ...weights);
	return names.map((name, index) => `  ${pad(clip(name, nameWidth, 'start'), nameWidth)}  ${bar(weights[index]! / full, cells)}  ${`${(100 * weights[index]!).toFixed(1)}%`.padStart(6)}`);
}
