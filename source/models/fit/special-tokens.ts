// Aligns the stop and pad tokens of the configs with the tokenizer, as the Trainer's `align_special_tokens` does.
import {grouped} from '../../core/text.js';
import {statedClass, textSetting, tokenIds, withTextSetting} from '../config.js';
import {canGenerate, generationConfigOf, generationSetting, withGenerationSetting} from '../generation.js';
import type {Model} from '../model.js';
import {layoutEntry} from './layouts.js';
import {type Fit, withMisfits, withRepair} from './misfit.js';
import {type SpecialToken, addedTokens, chatTemplateOf, specialToken} from './tokenizer.js';

type TokenContext = {className: string | undefined; vocabulary: number | undefined; isConfigBorrowed?: boolean};

export function fitSpecialTokens<Kind extends Model>(fit: Fit<Kind>, context: TokenContext): Fit<Kind> {
	const {model} = fit;
	const {className = statedClass(model.config!.values), vocabulary = Infinity, isConfigBorrowed = false} = context;
	// A composite model may have a tokenizer for each side, and keeps its settings in sections of their own.
	if (fit.misfits.some(({code}) => code === 'damaged-tokenizer') || 'decoder' in model.config!.values) {
		return fit;
	}

	const generates = canGenerate(model, className);
	const end = generates ? specialToken(model.files, 'eos_token') : undefined;
	const stops = generates ? tokenIds(generationSetting(model, 'eos_token_id')) : [];
	const unreachable = describeUnreachableEnd(model, {end, stops, vocabulary});
	if (unreachable !== undefined) {
		return withMisfits(fit, {code: 'unreachable-end-token', message: unreachable});
	}

	// A config that was saved with the weights is what was trained, so it is changed only if generation would go wrong.
	const runsOn = end !== undefined && !stops.includes(end.id);
	const aligned = end && (runsOn || isConfigBorrowed) ? withEndToken(fit, end) : fit;
	const stopping = generates ? withEndOfTurn(aligned, vocabulary) : aligned;
	const pad = specialToken(model.files, 'pad_token');
	const padsOtherwise = generates && tokenIds(generationSetting(model, 'pad_token_id')).some(id => id !== pad?.id);
	const needsPad = runsOn || isConfigBorrowed || padsOtherwise;
	return pad && pad.id < vocabulary && needsPad ? withPadToken(stopping, pad) : stopping;
}

function describeUnreachableEnd(
	model: Model,
	{end, stops, vocabulary}: {end: SpecialToken | undefined; stops: number[]; vocabulary: number},
): string | undefined {
	// A small model that was built from a config may keep its family's default, which nobody chose.
	const chosen = end ? [end.id] : stops.filter(id => !layoutEntry('endToken', model.config!.family!)?.includes(id));
	const isUnreachable = chosen.length > 0 && chosen.every(id => id >= vocabulary);
	if (!isUnreachable) {
		return undefined;
	}

	return `The end token ${end ? `${end.text} ` : ''}has the id ${chosen[0]}, but the embedding has only `
		+ `${grouped(vocabulary)} rows, so generation would never stop. Is this the tokenizer that was trained with?`;
}

function withEndToken<Kind extends Model>(fit: Fit<Kind>, {text, id}: SpecialToken): Fit<Kind> {
	const {model} = fit;
	const stated = textSetting(model.config, 'eos_token_id');
	const stops = tokenIds(generationSetting(model, 'eos_token_id'));
	if (stops.includes(id) && tokenIds(stated).includes(id)) {
		return fit;
	}

	const before = (ids: number[]): number[] => [id, ...ids.filter(other => other !== id)];
	const ends = Array.isArray(stated) ? before(tokenIds(stated)) : id;
	const config = withTextSetting(model.config!, 'eos_token_id', ends);
	const files = withGenerationSetting(model, {eos_token_id: before(stops)});
	const repair = `Added the tokenizer's end token, ${text} (${id}), to eos_token_id, so that generation stops at it.`;
	return withRepair(fit, {config, files}, repair);
}

function withPadToken<Kind extends Model>(fit: Fit<Kind>, {text, id}: SpecialToken): Fit<Kind> {
	const {model} = fit;
	if (textSetting(model.config, 'pad_token_id') === id && generationSetting(model, 'pad_token_id') === id) {
		return fit;
	}

	const config = withTextSetting(model.config!, 'pad_token_id', id);
	const files = generationConfigOf(model) ? withGenerationSetting(model, {pad_token_id: id}) : model.files;
	return withRepair(fit, {config, files}, `Set pad_token_id to the tokenizer's ${text} (${id}).`);
}

// The tokens that end a turn in the common chat formats. In gpt-oss's, `<|end|>` ends only a part of the answer.
const endOfTurn = /^<\|?(?:im_end|eot|eot_id|end_?of_?turn(?:_token)?|turn)\|?>$/i;

/** A model that was trained on a chat template ends its answer as the template does, whatever `eos_token` is. */
function withEndOfTurn<Kind extends Model>(fit: Fit<Kind>, vocabulary: number): Fit<Kind> {
	const {model} = fit;
	const template = chatTemplateOf(model.files);
	if (template === undefined || template.includes('eos_token')) {
		return fit;
	}

	const stops = tokenIds(generationSetting(model, 'eos_token_id'));
	const used = addedTokens(model.files).filter(({text}) => template.includes(text));
	const end = used.find(({text, id}) => endOfTurn.test(text) && id < vocabulary);
	if (!end || used.some(({id}) => stops.includes(id))) {
		return fit;
	}

	const repair = `Added ${end.text} (${end.id}) to eos_token_id, since the chat template ends each turn with it.`;
	return withRepair(fit, {files: withGenerationSetting(model, {eos_token_id: [...stops, end.id]})}, repair);
}
