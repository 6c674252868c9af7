// Tries a merge on a few rows of each tensor before it is written, to tell whether it will be more than its base.
import {volume} from '../../../core/box.js';
import {type FloatDtype, torchNames} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, cast} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import type {Control} from '../../../engine/control.js';
import {type Angle, stockRatio} from '../../../engine/operations/merge/interpolate.js';
import {measuringWith} from '../../../engine/run.js';
import {measureExpressions} from '../../../engine/statistics.js';
import {compareTensors} from '../../examine/compare.js';
import {middleOf, spreadOver} from '../../lora/merge/survival.js';
import {commonestFloat} from '../../precision.js';
import type {Combine} from '../combine.js';
import type {Recipe} from './recipe.js';

/** Keys of the JSON result. Each is null in a dry run, and where the method has no such figure. */
export type Estimates = {
	/** The share of the update to the base that is left after rounding: 1 − ‖rounded − exact‖ / ‖exact − base‖. */
	update_kept: number | null;
	/** How far Model Stock goes from the base towards the mean, over the tensors that were trained. */
	t: {least: number; median: number; most: number} | null;
};

export const noEstimates: Estimates = {update_kept: null, t: null};

/** The tensors that one merged tensor is made of, the base's first, and its dtype. */
export type Ingredients = {tensors: Expression[]; dtype: FloatDtype};

const rounded = (value: number): number => Number(value.toFixed(3));

export async function estimate(
	all: Ingredients[],
	{combine, recipe}: {combine: Combine; recipe: Recipe},
	control: Control,
): Promise<Estimates> {
	// There is too little to read to be worth starting several workers.
	const alone = {...control, jobs: 1};
	const samples = spreadOver(all.filter(({tensors}) => volume(tensors[0]!.shape) > 0)).map(({tensors, dtype}) => {
		const rows = tensors.map(tensor => middleOf(tensor));
		const weight = volume(tensors[0]!.shape) / volume(rows[0]!.shape);
		return {base: rows[0]!, merged: combine(rows, 'F32'), dtype, weight};
	});
	const merged = await measureExpressions(samples.map(sample => sample.merged), measuringWith(alone));
	const pairs = samples.flatMap(({base, dtype}, index): Array<[Expression, Expression]> =>
		[[base, merged[index]!], [merged[index]!, cast(merged[index]!, dtype)]]);
	const comparisons = await compareTensors(pairs, alone, {phase: 'measure update', verify: false});
	const total = (offset: number): number =>
		samples.reduce((sum, {weight}, index) => sum + (weight * comparisons[(2 * index) + offset]!.changeSquares), 0);
	const cost = Math.sqrt(total(1) / total(0));

	const ratios = merged
		.flatMap(node => recipe.method === 'model-stock' && 'statistics' in node ? [node.statistics as Angle] : [])
		.filter(({isFrozen}) => !isFrozen)
		.map(angle => rounded(stockRatio(angle, recipe.models.length)))
		.toSorted((a, b) => a - b);
	const t = {least: ratios[0]!, median: ratios[Math.floor(ratios.length / 2)]!, most: ratios.at(-1)!};
	return {update_kept: Number.isFinite(cost) ? rounded(Math.max(0, 1 - cost)) : 1, t: ratios.length > 0 ? t : null};
}

/** What to tell people. It refuses a dtype that nobody asked for, if that loses more than half of the update. */
export function judge(
	{update_kept: kept, t}: Estimates,
	{tensors, isDtypeGiven}: {tensors: Expression[]; isDtypeGiven: boolean},
): {lines: string[]; warnings: string[]} {
	const dtype = torchNames[commonestFloat(tensors) ?? 'F32'];
	const share = `${Math.floor((kept ?? 1) * 100)}%`;
	const lines = [
		...t ? [`t is about ${t.median} (${t.least} to ${t.most}), where 0 is the base and 1 the models' mean.`] : [],
		...kept !== null && kept < 0.9 ? [`About ${share} of the update survives rounding to ${dtype}.`] : [],
	];
	const warnings = t && t.median < 0.1
		? [`The models' updates have little in common: t is about ${t.median}, so the result is nearly the base. `
			+ 'Model Stock is for fine-tunes on the same task.']
		: [];
	if (kept !== null && kept < 0.5 && !isDtypeGiven) {
		const message = `The merged update is so small that only ${share} of it would survive rounding to ${dtype}. `
			+ `${mention('dtype', 'float32')} keeps all of it, at twice the size, if the model is then loaded in `
			+ `float32. ${mention('dtype', dtype)} accepts the loss.`;
		throw new UserError('update-lost', [...warnings, message].join('\n'), {update_kept: kept, dtype});
	}

	return {lines, warnings};
}
