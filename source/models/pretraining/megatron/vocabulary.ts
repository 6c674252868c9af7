// Megatron pads the embedding and the head with rows that no token uses, to a multiple that depends on TP.
import type {Expression} from '../../../core/expression.js';
import {narrow} from '../../../core/views.js';

const paddedName = /^(?:embedding\.word_embeddings|output_layer)\.weight$/;

export function storedRows(tensors: Expression[]): number {
	return tensors.find(({name}) => paddedName.test(name))?.shape[0] ?? 0;
}

/** Cuts the embedding and the head down to `rows`, if they have more. */
export function withRows(tensors: Expression[], rows: number): Expression[] {
	const isLonger = ({name, shape}: Expression): boolean => paddedName.test(name) && shape[0]! > rows;
	return tensors.map(tensor => isLonger(tensor) ? narrow(tensor, 0, 0, rows) : tensor);
}
