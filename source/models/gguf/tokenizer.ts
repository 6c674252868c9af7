// The metadata of a model's tokenizer: its vocabulary, special tokens and chat templates.
import {type AllowOptions, refuseUnlessAllowed} from '../../core/allow.js';
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import {type GgufMetadata, bool, numbers, string, strings, u32} from '../../formats/gguf/write.js';
import {describeFile} from '../../storage/files.js';
import {textSetting, tokenIds} from '../config.js';
import {chatTemplatesOf, specialTokenTexts, tokenizerJsonOf} from '../fit/tokenizer.js';
import {generationSetting} from '../generation.js';
import {tokenizerConfigName, valuesIn} from '../model-files.js';
import type {Model} from '../model.js';
import {Scratch} from './packed-texts.js';
import {unsupportedTokenizer} from './pipeline.js';
import {chooseSpacePrefix} from './space-prefix.js';
import {
	type AddedToken, type Vocabulary, beyondEmbedding, readVocabulary, tokenScores, tokenTypes,
} from './vocabulary.js';

export type GgufTokenizer = {metadata: GgufMetadata; hasTemplate: boolean; lines: string[]; warnings: string[]};

type SpecialIds = Partial<Record<'bos' | 'eos' | 'unk' | 'pad' | 'mask', number>>;

export function tokenizerOf(model: Model, rows: number, options: AllowOptions): GgufTokenizer {
	const json = tokenizerJsonOf(model.files);
	const file = json && 'path' in json ? describeFile(json.path) : undefined;
	if (!file) {
		const message = 'GGUF holds the tokenizer, but the model has no tokenizer.json. Save a fast tokenizer beside '
			+ `the weights, or give a directory that has one with ${mention('config')}.`;
		throw new UserError('tokenizer-needed', message);
	}

	const scratch = new Scratch();
	const vocabulary = readVocabulary(file, rows, scratch);
	const {pipeline, types, merges} = vocabulary;
	const templates = chatTemplatesOf(model.files);
	const templateText = [...templates.values()].join('\n');
	const special = specialIdsOf(model, vocabulary);
	const leftOut = tokensWithoutRows(vocabulary, special, templateText);
	const stops = describeStops(model, {vocabulary, eos: special.eos, templateText}, options);
	const stripping = describeStripping(vocabulary, templateText);
	const spacePrefix = chooseSpacePrefix(vocabulary, templates);
	const settings = valuesIn(model.files.find(({name}) => name === tokenizerConfigName));
	const withRow = (id: number | undefined) => u32(id !== undefined && id < rows ? id : undefined);
	const ggml: GgufMetadata = {
		model: string(pipeline.pre ? 'gpt2' : 'llama'),
		pre: string(pipeline.pre ?? 'default'),
		tokens: strings(rows, vocabulary.textOf),
		token_type: numbers(types),
		...pipeline.pre
			? {merges: strings(merges.length, rank => merges.at(rank))}
			: {scores: numbers(tokenScores(vocabulary))},
		bos_token_id: withRow(special.bos),
		unknown_token_id: withRow(special.unk),
		padding_token_id: withRow(special.pad),
		mask_token_id: withRow(special.mask),
		...stops.metadata,
		add_bos_token: bool(pipeline.first !== undefined),
		add_eos_token: bool(pipeline.last !== undefined),
		add_space_prefix: bool(spacePrefix.isAdded),
		'normalizer.nfc': bool(pipeline.normalisesToNfc || undefined),
		clean_spaces: bool(settings['clean_up_tokenization_spaces'] === true),
	};
	scratch.free();
	const prefixed = Object.entries(ggml).map(([key, value]) => [`tokenizer.ggml.${key}`, value] as const);
	return {
		metadata: {...stripping.metadata, ...Object.fromEntries(prefixed), ...describeTemplates(spacePrefix.templates)},
		hasTemplate: templates.has('default'),
		lines: [
			...leftOut.length > 0 ? [`Left out ${listSome(leftOut, 3)}, for which the embedding has no row.`] : [],
			...spacePrefix.lines,
			...stops.lines,
			...stripping.lines,
		],
		warnings: [...stops.warnings, ...stripping.warnings],
	};
}

function specialIdsOf({files, config}: Model, {pipeline, idOf}: Vocabulary): SpecialIds {
	const texts = specialTokenTexts(files);
	const idFor = (kind: keyof SpecialIds, text = texts(`${kind}_token`)): number | undefined => {
		const stated = textSetting(config, `${kind}_token_id`);
		const id = text === undefined ? undefined : idOf(text);
		return id ?? (typeof stated === 'number' && stated >= 0 ? stated : undefined);
	};

	const ids = {
		bos: idFor('bos', pipeline.first), eos: idFor('eos'), unk: idFor('unk'), pad: idFor('pad'), mask: idFor('mask'),
	};
	// In llama.cpp a text can be framed only by the BOS and the EOS.
	for (const [text, id] of [[pipeline.first, ids.bos], [pipeline.last, ids.eos]] as const) {
		if (text !== undefined && (id === undefined || idOf(text) !== id)) {
			throw unsupportedTokenizer(`a post-processor that adds ${text}, which is neither its BOS nor its EOS`);
		}
	}

	return ids;
}

const mediaToken = /^[<[].*(?:image|img|vision|video|audio).*[>\]]$/i;

/** The added tokens that lie beyond the embedding. One that a text or a chat may come to hold is refused. */
function tokensWithoutRows({added, types, pipeline}: Vocabulary, {pad, eos}: SpecialIds, templateText: string) {
	const beyond = added.filter(({id}) => id >= types.length);
	const isUsed = ({id, content, special}: AddedToken): boolean => id === eos || content === pipeline.first
		|| (!mediaToken.test(content) && (templateText.includes(content) || (!special && id !== pad)));
	const used = beyond.find(token => isUsed(token));
	if (used) {
		throw beyondEmbedding(used, types.length);
	}

	return beyond.map(({content}) => content);
}

/** Wherever a vocabulary has these, llama.cpp stops at them. */
const knownStops = new Set([
	'<|eot_id|>', '<|eom_id|>', '<|im_end|>', '<|end|>', '<end_of_turn>', '<|endoftext|>', '<|end_of_text|>',
]);

/** It stops at these too, though which of them depends on its version. */
const likelyStops = `</s> <eos> <EOT> _<EOT> [EOT] [EOS] <end_of_utterance> <turn|> <|tool_response>
	<|return|> <|call|> <|calls|> <|flush|>`.split(/\s+/);

/** It takes these for tokens of code infilling, and so stops at them, unless the file names others. */
const infillStops = {
	fim_pad_token_id: ['<PAD>', '<fim-pad>', '<fim_pad>'],
	fim_rep_token_id: ['<REPO>', '<fim-repo>', '<reponame>'],
};

/** Keeps llama.cpp from stopping at ordinary tokens because of their text, or else names them. */
function describeFalseStops(
	{added, types, idOf}: Vocabulary,
	stops: number[],
): {metadata: GgufMetadata; lines: string[]} {
	const isOrdinary = (text: string): boolean => {
		const id = idOf(text) ?? -1;
		return types[id] !== undefined && !stops.includes(id) && !added.some(each => each.id === id && each.special);
	};

	const overridden = Object.entries(infillStops).filter(([, texts]) => texts.some(text => isOrdinary(text)));
	const named = [...knownStops, ...likelyStops].filter(text => isOrdinary(text));
	const line = `llama.cpp also ends an answer at ${listSome(named, 8)}, by its spelling. transformers does not.`;
	return {
		metadata: Object.fromEntries(overridden.map(([key]) => [key, u32(stops[0])])),
		lines: named.length > 0 ? [line] : [],
	};
}

/** Besides `knownStops`, llama.cpp stops at three tokens: the end of a text, of a turn and of a message. */
function describeStops(
	model: Model,
	{vocabulary, eos, templateText}: {vocabulary: Vocabulary; eos?: number; templateText: string},
	options: AllowOptions,
): {metadata: GgufMetadata; lines: string[]; warnings: string[]} {
	const {types, textOf} = vocabulary;
	const trained = [...tokenIds(eos), ...tokenIds(generationSetting(model, 'eos_token_id'))];
	const stops = [...new Set(trained)].filter(id => types[id] !== undefined);
	const [first, ...others] = stops;
	const isKnown = (id: number): boolean => knownStops.has(textOf(id));
	const endsTurns = (id: number): boolean => templateText.includes(textOf(id));
	const byNeed = others.toSorted((a, b) => Number(isKnown(a)) - Number(isKnown(b)));
	const [turn, message] = byNeed.slice(0, 2).toSorted((a, b) => Number(endsTurns(b)) - Number(endsTurns(a)));
	const missed = byNeed.slice(2).filter(id => !isKnown(id)).map(id => textOf(id));
	const fault = first === undefined
		? 'Neither the tokenizer nor the config names an end token, so llama.cpp would stop at one of its own choice.'
		: `The model has more stop tokens than GGUF can name, so llama.cpp would not stop at ${listSome(missed, 3)}.`;
	const isFaulty = first === undefined || missed.length > 0;
	const falseStops = describeFalseStops(vocabulary, stops);
	return {
		metadata: {
			...falseStops.metadata,
			eos_token_id: u32(first),
			eot_token_id: u32(turn),
			eom_token_id: u32(message),
			// Ollama reads the whole list.
			eos_token_ids: others.length > 0 ? numbers(Int32Array.from(stops)) : undefined,
		},
		lines: falseStops.lines,
		warnings: isFaulty ? [refuseUnlessAllowed(new UserError('unreachable-end-token', fault), options)] : [],
	};
}

/**
A token may swallow the white space beside it, which GGUF cannot say. llama.cpp does it after the special tokens of a
model whose name holds `phi3`, but for three, and fails to load such a model if it lacks one of those or `</s>`.
*/
function describeStripping({added, types, idOf}: Vocabulary, templateText: string) {
	const exempt = ['<unk>', '<s>', '<|endoftext|>'];
	const present = added.filter(({id}) => id < types.length);
	const controls = present.filter(({id}) => types[id] === tokenTypes.control);
	const isLikePhi3 = [...exempt, '</s>'].every(text => types[idOf(text) ?? -1] !== undefined)
		&& controls.every(({content, rstrip}) => rstrip !== exempt.includes(content));
	const whiteSpace = [' ', '\n', String.raw`\n`];
	const differing = present.filter(({content, lstrip, rstrip}) => (lstrip || rstrip) && whiteSpace.some(space =>
		(lstrip && templateText.includes(space + content))
		|| (rstrip && !isLikePhi3 && templateText.includes(content + space))));
	const warning = `The tokenizer drops the white space beside ${listSome(differing.map(({content}) => content), 3)}, `
		+ 'and llama.cpp keeps it, so a chat has tokens there that it did not have in training.';
	const swallows = (content: string): boolean => isLikePhi3 && !exempt.includes(content);
	const elsewhere = present.filter(token => !differing.includes(token))
		.filter(({content, lstrip, rstrip, single_word: isWord}) => lstrip || isWord || rstrip !== swallows(content))
		.map(({content}) => content);
	const line = `GGUF cannot hold the lstrip, rstrip or single_word of ${listSome(elsewhere, 8)}, `
		+ 'so llama.cpp may split the text around such a token otherwise than transformers.';
	return {
		metadata: {'general.name': string(isLikePhi3 ? 'phi3' : undefined)},
		lines: elsewhere.length > 0 ? [line] : [],
		warnings: differing.length > 0 ? [warning] : [],
	};
}

function describeTemplates(templates: Map<string, string>): GgufMetadata {
	const named = [...templates].filter(([name]) => name !== 'default')
		.map(([name, text]) => ({name: name.replaceAll(/[^a-z\d]/gi, '_'), text}));
	return {
		'tokenizer.chat_template': string(templates.get('default')),
		...Object.fromEntries(named.map(({name, text}) => [`tokenizer.chat_template.${name}`, string(text)])),
		'tokenizer.chat_templates': named.length > 0 ? strings(named.length, index => named[index]!.name) : undefined,
	};
}
