// SentencePiece's leading ▁. llama.cpp puts it at the start and after each added token, or nowhere. Many tokenizers
// put it only at the start, so no file suits every text, and a chat model's is made to suit its chats.
import type {AddedToken, Vocabulary} from './vocabulary.js';

export type SpacePrefix = {isAdded: boolean; templates: Map<string, string>; lines: string[]};

export function chooseSpacePrefix({pipeline, added}: Vocabulary, templates: Map<string, string>): SpacePrefix {
	if (pipeline.prependsSpace !== 'first' || !templates.has('default')) {
		return {isAdded: pipeline.prependsSpace !== 'never', templates, lines: []};
	}

	const spaced = [...templates].map(([name, text]) =>
		[name, opensWithText(text, added) ? `{{ ' ' }}${text}` : text] as const);
	const line = 'So that chats get the ids they were trained with, llama.cpp adds no space before a text. '
		+ 'Begin a prompt with a space if it does not go through the chat template.';
	return {isAdded: false, templates: new Map(spaced), lines: [line]};
}

/** What a Jinja template holds that prints nothing where it stands. */
const silent = new RegExp([
	'{#.*?#}',
	String.raw`{%[-+]?\s*macro\b.*?\bendmacro\s*[-+]?%}`,
	'{%.*?%}',
	String.raw`{{[-+]?\s*raise_exception\(.*?}}`,
].join('|'), 'gs');

/** The first thing that is printed, if it is written out: a string in `{{ }}`, or text outside. */
const firstLiteral = /^\s*(?:{{[-+]?\s*["'](?<quoted>[^"']+)|(?<bare>[^\s{][^{]*))/;

/** Whether a chat begins with ordinary text, which gets the ▁, and not with an added token or a space. */
function opensWithText(template: string, added: AddedToken[]): boolean {
	const {quoted, bare} = firstLiteral.exec(template.replaceAll(silent, ''))?.groups ?? {};
	const opening = quoted ?? bare ?? ' ';
	// A token may be put together, as in '<|' + role + '|>'.
	return !opening.startsWith(' ')
		&& !added.some(({content}) => opening.startsWith(content) || content.startsWith(opening));
}
