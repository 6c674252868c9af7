// PEFT's arithmetic as expressions, with a rounding wherever `merge_and_unload` has one.
import {volume} from '../../../core/box.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, cast, named} from '../../../core/expression.js';
import {concat, reshape, narrow} from '../../../core/views.js';
import {addLowRank} from '../../../engine/operations/add-low-rank.js';
import {setNorms} from '../../../engine/operations/set-norms.js';
import {weightedSum} from '../../../engine/operations/weighted-sum.js';
import {type LoraTarget, factorsOf} from './targets.js';

export type Arithmetic = {
	scale: number;
	/** The adapter's dtype in peft's memory. It widens an adapter that it loads from a file to float32. */
	adapterDtype: FloatDtype;
};

export function mergedWeight(weight: Expression, target: LoraTarget, {scale, adapterDtype}: Arithmetic): Expression {
	const {layer, isParameter, isTransposed} = target;
	const factors = factorsOf(target);
	const matrix = reshape(weight, factors.up.shape.with(-1, -1));
	if (!layer.magnitude) {
		// PEFT casts these updates to the weight's dtype before it adds them.
		const updateDtype = isParameter || layer.isEmbedding ? weight.dtype as FloatDtype : adapterDtype;
		return reshape(addLowRank(matrix, {...factors, scale, updateDtype}), weight.shape);
	}

	// DoRA keeps the sum in the dtype that torch promotes it to, until each output has its trained norm.
	const promoted = adapterDtype === weight.dtype ? matrix : cast(matrix, 'F32');
	const sum = addLowRank(promoted, {...factors, scale, updateDtype: adapterDtype});
	const norms = reshape(layer.magnitude, [volume(layer.magnitude.shape)]);
	return reshape(cast(setNorms(sum, norms, isTransposed ? 1 : 0), weight.dtype), weight.shape);
}

export function mergedBias(bias: Expression, loraBias: Expression, {scale, adapterDtype}: Arithmetic): Expression {
	const update = weightedSum([loraBias], {weights: [scale], dtype: adapterDtype});
	return weightedSum([bias, update], {weights: [1, 1], dtype: bias.dtype as FloatDtype});
}

/** Row `i` of `rows` replaces row `indices[i]` of the weight. */
export function withTokenRows(weight: Expression, rows: Expression, indices: number[]): Expression {
	const length = weight.shape[0] ?? 0;
	const areDistinctRows = new Set(indices).size === indices.length && indices.every(index => index < length);
	if (indices.length !== rows.shape[0] || !areDistinctRows) {
		const wanted = `${rows.shape[0]} different rows among the ${length} of ${weight.name}`;
		const message = `trainable_token_indices does not fit ${rows.name}: it must list ${wanted}.`;
		throw new UserError('config-mismatch', message, {tensor: rows.name});
	}

	const trained = cast(rows, weight.dtype);
	const parts: Expression[] = [];
	let next = 0;
	for (const [row, index] of [...indices.entries()].toSorted(([, a], [, b]) => a - b)) {
		if (index > next) {
			parts.push(narrow(weight, 0, next, index - next));
		}

		parts.push(narrow(trained, 0, row, 1));
		next = index + 1;
	}

	return named(concat([...parts, narrow(weight, 0, next, length - next)], 0), weight.name);
}
