// Matches the steps of a tokenizer.json with those that are built into llama.cpp. A near match would split text into
// other tokens than the model was trained on, so only an exact one counts.
import {isDeepStrictEqual} from 'node:util';
import {UserError} from '../../core/errors.js';
import {asRecord} from '../../formats/codecs/json.js';

type Step = Record<string, unknown>;

export type TokenizerPipeline = {
	/** For a byte-level BPE, llama.cpp's name of its pre-tokenizer. Undefined for one in SentencePiece's style. */
	pre?: string;
	/** Whether ▁ goes before the start of a text alone, or also after each added token in it. */
	prependsSpace: 'first' | 'always' | 'never';
	normalisesToNfc: boolean;
	/** The tokens that are put before and after every text. */
	first?: string;
	last?: string;
};

const contractions = '(?i:\'s|\'t|\'re|\'ve|\'m|\'ll|\'d)';
const wordStart = String.raw`[^\r\n\p{L}\p{N}]?`;
const spaces = String.raw`\s*[\r\n]+|\s+(?!\S)|\s+`;
const upper = String.raw`[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]`;
const lower = String.raw`[\p{Ll}\p{Lm}\p{Lo}\p{M}]`;

const wordPattern = (digits: string): string =>
	String.raw`${contractions}|${wordStart}\p{L}+|${digits}| ?[^\s\p{L}\p{N}]+[\r\n]*|${spaces}`;

const markedWordPattern
	= String.raw`${contractions}|${wordStart}[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|${spaces}`;

const casedWordPattern = (digits: string, ending: string): string => [
	`${wordStart}${upper}*${lower}+${ending}`,
	`${wordStart}${upper}+${lower}*${ending}`,
	digits,
	String.raw` ?[^\s\p{L}\p{N}]+[\r\n/]*`,
	spaces,
].join('|');

const [oneDigit, threeDigits] = [String.raw`\p{N}`, String.raw`\p{N}{1,3}`];

const byteLevel = (splits: boolean): Step => ({type: 'ByteLevel', add_prefix_space: false, use_regex: splits});

const splitBy = (Regex: string, behavior = 'Isolated'): Step[] =>
	[{type: 'Split', pattern: {Regex}, behavior, invert: behavior === 'Removed'}, byteLevel(false)];

const preTokenizers: Record<string, {steps: Step[]; ignoresMerges?: boolean}> = {
	'llama-bpe': {steps: splitBy(wordPattern(threeDigits)), ignoresMerges: true},
	'smaug-bpe': {steps: splitBy(wordPattern(threeDigits))},
	dbrx: {steps: splitBy(wordPattern(threeDigits), 'Removed')},
	qwen2: {steps: splitBy(wordPattern(oneDigit))},
	qwen35: {steps: splitBy(markedWordPattern)},
	tekken: {steps: splitBy(casedWordPattern(oneDigit, '')), ignoresMerges: true},
	'gpt-4o': {steps: splitBy(casedWordPattern(threeDigits, `${contractions}?`), 'Removed')},
	smollm: {steps: [{type: 'Digits', individual_digits: true}, byteLevel(true)]},
	'gpt-2': {steps: [byteLevel(true)]},
};

const replaceSpaces = {type: 'Replace', pattern: {String: ' '}, content: '▁'};
const metaspace = (scheme: string): Step =>
	({type: 'Metaspace', replacement: '▁', prepend_scheme: scheme, split: false});

/** The normalisers and then the pre-tokenizers. Gemma splits at spaces when none is left, which does nothing. */
const sentencePieceStyles: Array<Pick<TokenizerPipeline, 'prependsSpace'> & {steps: Step[]}> = [
	{prependsSpace: 'always', steps: [{type: 'Prepend', prepend: '▁'}, replaceSpaces]},
	{prependsSpace: 'first', steps: [metaspace('first')]},
	{prependsSpace: 'always', steps: [metaspace('always')]},
	{prependsSpace: 'never', steps: [metaspace('never')]},
	{prependsSpace: 'never', steps: [replaceSpaces]},
	{
		prependsSpace: 'never',
		steps: [replaceSpaces, {type: 'Split', pattern: {String: ' '}, behavior: 'MergedWithPrevious', invert: false}],
	},
];

export function unsupportedTokenizer(feature: string): UserError {
	const message = `tokenizer.json has ${feature}, and llama.cpp has no tokenizer that ckptop knows to match it.`;
	return new UserError('unsupported-tokenizer', message);
}

export function pipelineOf(tokenizer: Record<string, unknown>): TokenizerPipeline {
	const model = asRecord(tokenizer['model']);
	if (model['type'] !== 'BPE') {
		throw unsupportedTokenizer(`a model of type ${JSON.stringify(model['type'] ?? null)}`);
	}

	const affix = ['continuing_subword_prefix', 'end_of_word_suffix'].find(key => Boolean(model[key]));
	if (affix !== undefined) {
		throw unsupportedTokenizer(`a BPE with ${affix}`);
	}

	const normalisers = stepsOf(tokenizer['normalizer']);
	const splitters = stepsOf(tokenizer['pre_tokenizer']);
	const ignoresMerges = model['ignore_merges'] === true;
	const frame = frameOf(stepsOf(tokenizer['post_processor']));
	if (model['byte_fallback'] === true && !splitters.some(({type}) => type === 'ByteLevel')) {
		const steps = [...normalisers, ...splitters];
		const style = sentencePieceStyles.find(each => isDeepStrictEqual(each.steps, steps));
		if (!style || ignoresMerges) {
			throw unsupportedTokenizer(`byte_fallback with ${style ? 'ignore_merges' : JSON.stringify(steps)}`);
		}

		return {...frame, prependsSpace: style.prependsSpace, normalisesToNfc: false};
	}

	const normaliser = normalisers.find(({type}) => type !== 'NFC');
	if (normaliser) {
		throw unsupportedTokenizer(`the normalizer ${JSON.stringify(normaliser['type'])}`);
	}

	const [pre] = Object.entries(preTokenizers).find(([, known]) =>
		isDeepStrictEqual(known.steps, splitters) && (known.ignoresMerges ?? false) === ignoresMerges) ?? [];
	if (pre === undefined) {
		const steps = JSON.stringify(splitters);
		throw unsupportedTokenizer(`the pre-tokenizer ${steps}, with ignore_merges ${ignoresMerges}`);
	}

	return {...frame, pre, prependsSpace: 'never', normalisesToNfc: normalisers.length > 0};
}

/** Flattens sequences, and leaves out what changes only offsets. */
function stepsOf(component: unknown): Step[] {
	const {trim_offsets: _, ...step} = asRecord(component);
	if (step['type'] === 'Sequence') {
		const parts = step['normalizers'] ?? step['pretokenizers'] ?? step['processors'];
		return [parts].flat().flatMap(part => stepsOf(part));
	}

	// Older files have no `use_regex`, and always split.
	const defaults = step['type'] === 'ByteLevel' ? {use_regex: true} : {};
	return component === undefined || component === null ? [] : [{...defaults, ...step}];
}

function frameOf(processors: Step[]): Pick<TokenizerPipeline, 'first' | 'last'> {
	const [template, ...others] = processors.filter(({type}) => type !== 'ByteLevel');
	if (!template) {
		return {};
	}

	const tokensOf = (name: unknown): unknown => asRecord(asRecord(template['special_tokens'])[String(name)])['tokens'];
	// Undefined stands for the text itself.
	const pieces = [template['single']].flat().flatMap(piece => {
		const special = asRecord(piece)['SpecialToken'];
		return special ? [tokensOf(asRecord(special)['id'])].flat().map(String) : [undefined];
	});
	const text = pieces.indexOf(undefined);
	if (template['type'] !== 'TemplateProcessing' || others.length > 0) {
		throw unsupportedTokenizer(`the post-processor ${JSON.stringify((others[0] ?? template)['type'])}`);
	}

	if (text === -1 || text > 1 || pieces.length - text > 2 || pieces.lastIndexOf(undefined) !== text) {
		throw unsupportedTokenizer('a post-processor that adds more than one token before or after a text');
	}

	return {first: pieces[text - 1], last: pieces[text + 1]};
}
