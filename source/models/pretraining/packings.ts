// The ways in which a framework packs transformers' weights into one tensor, each with its inverse.
import type {Expression} from '../../core/expression.js';
import {concat, reshape, select, narrow, stack, transpose} from '../../core/views.js';
import type {Architecture} from './architecture.js';

export type Packing = {
	split: (packed: Expression, architecture: Architecture) => Expression[];
	join: (parts: Expression[], architecture: Architecture) => Expression;
};

export const unchanged: Packing = {
	split: packed => [packed],
	join: ([part]) => part!,
};

/** [..., 2 × rows, columns]: all rows of the first matrix, then all rows of the second. */
export const halves: Packing = {
	split(packed) {
		const rows = packed.shape.at(-2)! / 2;
		return [narrow(packed, -2, 0, rows), narrow(packed, -2, rows, rows)];
	},
	join: parts => concat(parts, -2),
};

/** [..., 2, rows, columns]: two matrices along an axis of their own. */
export const pair: Packing = {
	split: packed => [select(packed, -3, 0), select(packed, -3, 1)],
	join: parts => stack(parts, -3),
};

/** For each key-value head in turn: the rows of its query heads, then of its key, then of its value. */
export const groupedQkv: Packing = {
	split(packed, {num_attention_heads: heads, num_key_value_heads: groups, head_dim: width}) {
		const columns = packed.shape.slice(1);
		const grouped = reshape(packed, [groups, -1, ...columns]);
		const queryRows = heads / groups * width;
		return [
			narrow(grouped, 1, 0, queryRows),
			narrow(grouped, 1, queryRows, width),
			narrow(grouped, 1, queryRows + width, width),
		].map(part => reshape(part, [-1, ...columns]));
	},
	join(parts, {num_key_value_heads: groups}) {
		const columns = parts[0]!.shape.slice(1);
		const grouped = parts.map(part => reshape(part, [groups, -1, ...columns]));
		return reshape(concat(grouped, 1), [-1, ...columns]);
	},
};

/**
RoPE rotates the rows of a query or key head in pairs. transformers pairs row i with row i + width / 2,
while this packing pairs neighbours.
*/
export const interleavedRope: Packing = {
	split: (packed, {head_dim: width}) => [transposeEachHead(packed, [width / 2, 2])],
	join: ([part], {head_dim: width}) => transposeEachHead(part!, [2, width / 2]),
};

function transposeEachHead(weight: Expression, headShape: number[]): Expression {
	const heads = reshape(weight, [-1, ...headShape, ...weight.shape.slice(1)]);
	return reshape(transpose(heads, 1, 2), weight.shape);
}
