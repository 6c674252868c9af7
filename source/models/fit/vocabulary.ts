// The size of the vocabulary, by the weights and by the config. The tensors have their memory names.
import type {Header} from '../../core/expression.js';
import {grouped} from '../../core/text.js';
import {withSetting} from '../config.js';
import type {Model} from '../model.js';
import type {Family} from '../transformers/family.js';
import {type Submodel, keyOfSetting, numberSetting} from '../transformers/parts.js';
import {type Fit, withRepair} from './misfit.js';

const embeddingName = /^(?:embeddings\.)?(?:embed_tokens|wte|word_embeddings|embed_in|shared|embeddings)\.weight$/;
const headName = /(?:^|\.)lm_head\.weight$/;

// Their embeddings have rows beyond `vocab_size`, for special tokens.
const longerEmbeddings = new Set(['mllama_text_model', 'moshi', 'moshi_depth']);

/** `paths` lead to each place in config.json that gives the size. */
type Resize = {paths: string[][]; stated: number; rows: number};

export function tokenEmbeddings(family: Family, tensors: Header[]): Header[] {
	const parts = family.parts.filter(each => sectionOf(each) === sectionOf(family.languageModel));
	return tensors.filter(({name}) =>
		parts.some(({prefix}) => name.startsWith(prefix) && embeddingName.test(name.slice(prefix.length))));
}

/** The change to config.json that fits it to an embedding that was resized for new tokens. */
function findResize(family: Family, tensors: Header[]): Resize | undefined {
	const part = textPart(family);
	const embeddings = tokenEmbeddings(family, tensors);
	const heads = tensors.filter(({name}) => headName.test(name));
	const rows = embeddings[0]?.shape[0] ?? 0;
	const stated = numberSetting(part, 'vocab_size') ?? rows;
	const allAgree = [...embeddings, ...heads].every(({shape}) => shape[0] === rows);
	if (rows === 0 || rows === stated || !allAgree || longerEmbeddings.has(part.modelType)) {
		return undefined;
	}

	const path = [...part.settingsPath, keyOfSetting(part, 'vocab_size') ?? 'vocab_size'];
	const repeats = ['vocab_size', 'decoder_vocab_size'].filter(key => family.parts[0]!.settings[key] === stated);
	return {paths: [path, ...repeats.map(key => [key])], stated, rows};
}

const sectionOf = ({settingsPath}: Submodel): string => settingsPath.map(key => `${key}.`).join('');

// Some older configs, such as Qwen2-VL's, have the language model's settings at the top and no `text_config`.
function textPart({languageModel, parts}: Family): Submodel {
	const isFlat = Object.keys(languageModel.settings).length === 0;
	return isFlat ? {...languageModel, settings: parts[0]!.settings, settingsPath: []} : languageModel;
}

/** Sets `vocab_size` to the rows of an embedding that was resized for new tokens. */
export function fitVocabulary<Kind extends Model>(fit: Fit<Kind>, family: Family, stateDict: Header[]): Fit<Kind> {
	const resize = findResize(family, stateDict);
	if (!resize) {
		return fit;
	}

	let config = fit.model.config!;
	for (const path of resize.paths) {
		config = withSetting(config, path, resize.rows);
	}

	const repair = `Set vocab_size to the embedding's ${grouped(resize.rows)} rows, from ${grouped(resize.stated)}.`;
	return withRepair(fit, {config}, repair);
}
