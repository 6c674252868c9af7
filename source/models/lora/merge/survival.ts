// Measures a merge before it is written: whether the adapter changes anything, and how much of that rounding keeps.
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {volume} from '../../../core/box.js';
import {type FloatDtype, torchNames} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, cast, zeros} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {narrow, reshape} from '../../../core/views.js';
import type {Control} from '../../../engine/control.js';
import {dequantise} from '../../../engine/operations/dequantise.js';
import {blockLength} from '../../../engine/operations/fp8.js';
import {compareTensors} from '../../examine/compare.js';
import {commonestFloat, unrounded} from '../../precision.js';
import {type Fp8Form, inFp8, isFp8Form} from '../../quantised/to-fp8.js';
import type {Adapter} from '../adapter.js';
import type {Merged, WeightChange} from './weights.js';

export type SurvivalOptions = AllowOptions & {
	dtype?: FloatDtype | 'same';
	quantize?: string;
	isBaseQuantised: boolean;
	control: Control;
};

type Pair = [Expression, Expression];

// A few rows of each weight give the share to within a percent or so, at no cost that shows beside the merge.
const elementsPerSample = 2 ** 13;
const mostSamples = 512;

/**
The share of the update that is left in the output's dtype: 1 − ‖rounded − exact‖ / ‖exact − base‖.
It refuses an adapter that was never trained, and a default dtype that loses more than half.
There is no such share if the merge is quantised, since it is then never rounded to a dtype.
*/
export async function measureSurvival(
	adapter: Adapter,
	merged: Merged,
	options: SurvivalOptions,
): Promise<{kept?: number; warnings: string[]}> {
	const {dtype, quantize, control} = options;
	const samples = spreadOver(merged.updated).map(change => sampleOf(change, dtype));
	const squares = await squaredDistances(samples.flatMap(({update, error}) => [update, error]), control);
	const total = (offset: number): number =>
		samples.reduce((sum, {weight}, index) => sum + (weight * squares[(2 * index) + offset]!), 0);
	const [update, error] = [total(0), total(1)];

	// DoRA's rescaling changes the last bits of a weight even where nothing was trained.
	const showsTraining = update > 0 && !adapter.tensors.layers.some(({magnitude}) => magnitude);
	const warnings = showsTraining || await isTrained(adapter, merged, control)
		? []
		: [refuseUnlessAllowed(untrained(adapter), options)];
	if (quantize !== undefined) {
		if (isFp8Form(quantize) && options.isBaseQuantised && update > 0) {
			await requireSurvivalInFp8(adapter, merged, quantize, control);
		}

		return {warnings};
	}

	// A NaN or an Inf is refused, by name, as it is written.
	const cost = Math.sqrt(error / update);
	const kept = Number.isFinite(cost) ? Number(Math.max(0, 1 - cost).toFixed(3)) : 1;
	if (kept < 0.5 && dtype === undefined && warnings.length === 0) {
		throw updateLost(adapter, kept, commonestFloat(merged.updated.map(({before}) => before))!);
	}

	return {kept, warnings};
}

const mostSamplesInFp8 = 16;

/**
Rounding to FP8 is coarser than most updates, but it only adds noise unless the base lies on the same grid.
A base that was FP8 already does, and there each weight may round back to what it was.
*/
async function requireSurvivalInFp8(adapter: Adapter, merged: Merged, form: Fp8Form, control: Control): Promise<void> {
	const pairs = spreadOver(merged.updated, mostSamplesInFp8).flatMap((change): Pair[] => {
		const [before, after] = [change.before, change.after].map(each => firstRowsOf(unrounded(each))) as Pair;
		const {codes, scales, block} = inFp8(firstRowsOf(change.after), form, true);
		const rounded = dequantise({name: after.name, shape: after.shape, codes, code: 'e4m3', block, scales}, 'F32');
		return [[before, after], [before, rounded], [after, rounded]];
	});
	const squares = await squaredDistances(pairs, control);
	const [update, moved, error] = [0, 1, 2].map(offset =>
		squares.reduce((sum, each, index) => sum + (index % 3 === offset ? each : 0), 0)) as [number, number, number];
	// How far the rounded weights have moved in the update's direction, by the law of cosines.
	const kept = Math.max(0, (update + moved - error) / 2 / update);
	if (kept < 0.5) {
		const {path} = adapter.checkpoint;
		const message = `Only ${Math.floor(kept * 100)}% of the update in ${path} would survive `
			+ `${mention('quantize', form)}, since the weights round back to the codes that the base had. `
			+ 'Merge without it, or into the model from before it was quantised.';
		throw new UserError('update-lost', message, {path, update_kept: Number(kept.toFixed(3)), dtype: form});
	}
}

function firstRowsOf(tensor: Expression): Expression {
	const matrix = reshape(tensor, [-1, tensor.shape.at(-1)!]);
	return narrow(matrix, 0, 0, Math.min(blockLength, matrix.shape[0]!));
}

// Steps of the golden ratio do not fall in with the order in which a layer's weights repeat.
export const spreadOver = <Change>(changes: Change[], most = mostSamples): Change[] =>
	changes.filter((_, index) => (index * 0.618_033_988_75) % 1 < most / changes.length);

/** `weight` is how many elements each one of the sample stands for. */
function sampleOf(change: WeightChange, dtype: SurvivalOptions['dtype']): {update: Pair; error: Pair; weight: number} {
	const [before, exact] = [change.before, change.after].map(each => middleOf(cast(unrounded(each), 'F32'))) as Pair;
	const rounded = cast(exact, dtype === undefined || dtype === 'same' ? change.after.dtype : dtype);
	return {update: [before, exact], error: [exact, rounded], weight: volume(change.after.shape) / volume(exact.shape)};
}

/** A few rows from the middle of a tensor. */
export function middleOf(tensor: Expression): Expression {
	let sample = tensor;
	for (const [axis, length] of tensor.shape.slice(0, -1).entries()) {
		const count = Math.min(length, Math.ceil(length * elementsPerSample / volume(sample.shape)));
		sample = narrow(sample, axis, Math.floor((length - count) / 2), count);
	}

	return sample;
}

async function squaredDistances(pairs: Pair[], control: Control): Promise<number[]> {
	const comparisons = await compareTensors(pairs, control, {phase: 'measure update', verify: false});
	return comparisons.map(({changeSquares}) => changeSquares);
}

/** One factor of each layer starts at zero: `lora_B`, or an embedding's `lora_A`. */
async function isTrained({tensors}: Adapter, {replaced}: Merged, control: Control): Promise<boolean> {
	const factors = tensors.layers.map(({isEmbedding, down, up}) => isEmbedding ? down : up);
	const squares = await squaredDistances([
		...factors.map((factor): Pair => [factor, zeros(factor)]),
		...replaced.map(({before, after}): Pair => [before, after]),
	], control);
	return squares.some(sum => sum !== 0);
}

function untrained({checkpoint: {path}}: Adapter): UserError {
	const message = `The adapter in ${path} is untrained: every lora_B is still zero, so the merged model equals the `
		+ 'base. Either no gradient reached it, or a fresh one was saved in its place.';
	return new UserError('untrained-adapter', message, {path});
}

function updateLost({checkpoint: {path}}: Adapter, kept: number, dtype: FloatDtype): UserError {
	const name = torchNames[dtype];
	const message = `The update in ${path} is so small that only ${Math.floor(kept * 100)}% of it would survive `
		+ `rounding to the base's ${name}. ${mention('dtype', 'float32')} keeps all of it, at twice the size, if the `
		+ `model is then loaded in float32. ${mention('dtype', name)} accepts the loss.`;
	return new UserError('update-lost', message, {path, update_kept: kept, dtype: name});
}
