// Whether the tokenizer and the embedding gained the same tokens in training. Their sizes alone prove nothing:
// released models have spare rows, and some, such as Gemma 3, have tokens without a row.
import {grouped, listSome} from '../../core/text.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {readModelFiles} from '../model-files.js';
import {type Model, withWarnings} from '../model.js';
import {type Fit, withMisfits} from './misfit.js';
import {addedTokens, countTokens, specialToken, tokensById} from './tokenizer.js';

type Context = {
	/** The embedding's rows. */
	vocabulary: number | undefined;
	/** The config's `vocab_size` before any repair. */
	statedVocabulary: unknown;
	isTokenizerBorrowed?: boolean;
	openBase?: () => OpenCheckpoint | undefined;
};

export function fitAddedTokens<Kind extends Model>(fit: Fit<Kind>, context: Context): Fit<Kind> {
	const {vocabulary: rows, statedVocabulary: stated} = context;
	if (rows === undefined || fit.misfits.length > 0) {
		return fit;
	}

	if (!context.isTokenizerBorrowed) {
		return checkTokensHaveRows(fit, rows, context.openBase);
	}

	return typeof stated === 'number' && rows > stated ? checkRowsHaveTokens(fit, rows, stated) : fit;
}

function checkTokensHaveRows<Kind extends Model>(fit: Fit<Kind>, rows: number, openBase: Context['openBase']) {
	const {files} = fit.model;
	// A pad token is often added only to satisfy a collator, and never reaches the model.
	const beyond = addedTokens(files).filter(({id}) => id >= rows && id !== specialToken(files, 'pad_token')?.id);
	const base = beyond.length > 0 ? openBase?.() : undefined;
	const baseFiles = base ? readModelFiles(base).files : [];
	// The base's added tokens usually settle it, and are far cheaper to read than its vocabulary.
	const addedInBase = new Set(addedTokens(baseFiles).map(({id}) => id));
	const ofBase = beyond.every(({id}) => addedInBase.has(id)) ? addedInBase : tokensById(baseFiles);
	const added = ofBase ? beyond.filter(({id}) => !ofBase.has(id)) : [];
	const message = `The tokenizer has gained ${listSome(added.map(({text}) => text), 3)}, but the embedding has only `
		+ `${grouped(rows)} rows, so a text with a new token would fail. The embedding was not resized, or not saved.`;
	return added.length > 0 ? withMisfits(fit, {code: 'missing-weight', message}) : fit;
}

function checkRowsHaveTokens<Kind extends Model>(fit: Fit<Kind>, rows: number, stated: number): Fit<Kind> {
	const tokens = countTokens(fit.model.files);
	if (tokens === undefined || tokens > stated) {
		return fit;
	}

	const message = `The embedding grew from ${grouped(stated)} to ${grouped(rows)} rows, but the tokenizer is the `
		+ 'base\'s, which has no tokens for them. Save the trained tokenizer beside the weights.';
	// `pad_to_multiple_of` adds rows that stand for no token.
	return rows % 8 === 0
		? {...fit, model: withWarnings(fit.model, [`${message} If the rows are only padding, nothing is lost.`])}
		: withMisfits(fit, {code: 'config-mismatch', message});
}
