// Megatron sizes the embedding and the head by its tokenizer, and pads them to a multiple that depends on TP.
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {UserError} from '../../../core/errors.js';
import type {Expression} from '../../../core/expression.js';
import {grouped} from '../../../core/text.js';
import {narrow} from '../../../core/views.js';
import {withSetting} from '../../config.js';
import {countTokens} from '../../fit/tokenizer.js';
import {type Model, withRepairs, withWarnings} from '../../model.js';
import type {MegatronSettings} from './settings.js';

const paddedName = /^(?:embedding\.word_embeddings|output_layer)\.weight$/;

function storedRows(tensors: Expression[]): number {
	return tensors.find(({name}) => paddedName.test(name))?.shape[0] ?? 0;
}

const asCount = (value: unknown): number | undefined => typeof value === 'number' ? value : undefined;

/** The size that the settings give. Only two kinds of tokenizer take theirs from `--vocab-size`. */
function statedSize(settings: MegatronSettings): number | undefined {
	const {tokenizer_type: kind = 'NullTokenizer', vocab_size: flag, model_vocab_size: ofModel} = settings;
	return asCount(ofModel) ?? (/^(?:Null|Tik)/.test(String(kind)) ? asCount(flag) : undefined);
}

/** How many rows a derived config keeps. Where the size is not known, that is all of them, as the run had. */
export function derivedVocabulary({tensors, files}: Model, settings: MegatronSettings): number {
	const rows = storedRows(tensors);
	const stated = statedSize(settings);
	if (stated !== undefined) {
		// Up to 0.17, the NullTokenizer adds an end-of-document token. The setting for its id came with the change.
		const addsEnd = settings['tokenizer_type'] === 'NullTokenizer' && settings['model_vocab_size'] === undefined
			&& !('null_tokenizer_eod_id' in settings);
		return Math.min(rows, stated + Number(addsEnd));
	}

	// A run that began from a model with more rows than tokens has that model's size in the flag.
	const flag = asCount(settings['vocab_size']) ?? 0;
	return Math.min(rows, Math.max(countTokens(files) ?? rows, flag <= rows ? flag : 0));
}

/** The model with a given config, which must keep every token's row, and may count rows that the run never had. */
export function withGivenVocabulary(model: Model, settings: MegatronSettings, options: AllowOptions): Model {
	const config = model.config!;
	const rows = storedRows(model.tensors);
	const given = asCount(config.values['vocab_size']) ?? rows;
	if (given === rows) {
		return model;
	}

	const stated = statedSize(settings);
	const tokens = countTokens(model.files);
	if (given > rows && (tokens ?? Infinity) <= rows) {
		const repair = `Set vocab_size to the ${grouped(rows)} rows that Megatron trained, from ${grouped(given)}.`;
		return withRepairs({...model, config: withSetting(config, ['vocab_size'], rows)}, [repair]);
	}

	const multiple = Number(settings['make_vocab_size_divisible_by']) * Number(settings['tensor_model_parallel_size']);
	const fewest = Math.min(rows, stated ?? tokens ?? (rows - multiple + 1));
	if (given < fewest) {
		const message = `config.json has vocab_size ${grouped(given)}, but the model was trained with at least `
			+ `${grouped(fewest)} tokens, so the rest would lose their rows.`;
		const fields = {setting: 'vocab_size', value: given, expected: fewest};
		const refusal = new UserError('config-mismatch', message, fields);
		return withWarnings(model, [refuseUnlessAllowed(refusal, options)]);
	}

	return model;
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
