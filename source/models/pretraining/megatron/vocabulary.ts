// Megatron pads the embedding and the head with rows that no token uses, to a multiple that depends on TP.
import type {Expression} from '../../../core/expression.js';
import {grouped} from '../../../core/text.js';
import {narrow} from '../../../core/views.js';
import {type Model, withWarnings} from '../../model.js';

const paddedName = /^(?:embedding\.word_embeddings|output_layer)\.weight$/;

export function storedRows(tensors: Expression[]): number {
	return tensors.find(({name}) => paddedName.test(name))?.shape[0] ?? 0;
}

/** Cuts the embedding and the head down to `rows`, if they have more. */
export function withRows(tensors: Expression[], rows: number): Expression[] {
	const isLonger = ({name, shape}: Expression): boolean => paddedName.test(name) && shape[0]! > rows;
	return tensors.map(tensor => isLonger(tensor) ? narrow(tensor, 0, 0, rows) : tensor);
}

/** Megatron saves of one run at different TP differ in their padding. This cuts each to the shortest. */
export function withCommonVocabulary(models: Model[]): Model[] {
	const rows = Math.min(...models.map(({tensors}) => storedRows(tensors)));
	const warning = `The inputs' vocabularies differ in length. The rows past ${grouped(rows)} are taken for padding.`;
	return models.map(model => rows > 0 && storedRows(model.tensors) > rows
		? withWarnings({...model, tensors: withRows(model.tensors, rows)}, [warning])
		: model);
}
