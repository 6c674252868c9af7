// Where the shapes of a language model's weights disagree with its config. The tensors have their memory names.
import type {Header} from '../../core/expression.js';
import {formatShape, grouped} from '../../core/text.js';
import type {Family} from './family.js';
import {type Submodel, keyOfSetting, numberSetting} from './parts.js';

const embeddingName = /^(?:embeddings\.)?(?:embed_tokens|wte|word_embeddings|embed_in|shared|embeddings)\.weight$/;
const expertsName = /\.mlp\.(?:gate\.weight|router\.weight|experts\.down_proj)$/;
const headName = /(?:^|\.)lm_head\.weight$/;

// Their embeddings have rows beyond `vocab_size`, for special tokens.
const longerEmbeddings = new Set(['mllama_text_model', 'moshi', 'moshi_depth']);

/** `paths` lead to each place in config.json that gives the size. */
export type Resize = {paths: string[][]; stated: number; rows: number};

/** The change to config.json that fits it to an embedding that was resized for new tokens. */
export function findResizedVocabulary(family: Family, tensors: Header[]): Resize | undefined {
	const part = textPart(family);
	const prefixes = family.parts.filter(each => sectionOf(each) === sectionOf(family.languageModel));
	const embeddings = tensors.filter(({name}) =>
		prefixes.some(({prefix}) => name.startsWith(prefix) && embeddingName.test(name.slice(prefix.length))));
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

/** An axis of the tensors that match `name`, or any axis, and the settings whose product is its length. */
type SizeCheck = {name: RegExp; axis?: number; settings: string[]};

const checks: SizeCheck[] = [
	{name: /\.(?:input_layernorm|ln_1|attention\.output\.LayerNorm)\.weight$/, axis: 0, settings: ['hidden_size']},
	{name: /\.(?:mlp\.down_proj|\d\.output\.dense)\.weight$/, axis: 1, settings: ['intermediate_size']},
	{name: expertsName, axis: 0, settings: ['num_local_experts']},
	{name: expertsName, axis: 0, settings: ['num_experts']},
	{name: /\.mlp\.experts\.down_proj$/, settings: ['moe_intermediate_size']},
	{name: /\.self_attn\.k_proj\.weight$/, axis: 0, settings: ['num_key_value_heads', 'head_dim']},
	{name: /(?:^|\.)wpe\.weight$/, axis: 0, settings: ['max_position_embeddings']},
	{name: headName, axis: 0, settings: ['vocab_size']},
];

/** One sentence for each setting that the weights contradict. Those that config.json leaves out are not checked. */
export function findMismatches(family: Family, tensors: Header[], resize: Resize | undefined): string[] {
	const part = textPart(family);
	const towers = family.parts.filter(each => !sectionOf(family.languageModel).startsWith(sectionOf(each)));
	const own = tensors.filter(({name}) => family.has(name) && !towers.some(({prefix}) => name.startsWith(prefix)));
	const relevant = checks.filter(({settings}) => !(resize && settings.includes('vocab_size')));
	const mismatches = [...relevant.map(check => sizeMismatch(check, part, own)), depthMismatch(part, own)];
	return mismatches.filter(mismatch => mismatch !== undefined);
}

function statedSize(part: Submodel, name: string): {key: string; value: number} | undefined {
	const key = keyOfSetting(part, name);
	const value = key === undefined ? 0 : part.settings[key] as number;
	// A size of 0 stands for one that the family works out itself.
	return value > 0 ? {key: key!, value} : undefined;
}

function sizeMismatch({name, axis, settings}: SizeCheck, part: Submodel, tensors: Header[]): string | undefined {
	const factors = settings.map(setting => statedSize(part, setting)).filter(factor => factor !== undefined);
	const expected = factors.reduce((product, {value}) => product * value, 1);
	const matching = factors.length === settings.length ? tensors.filter(tensor => name.test(tensor.name)) : [];
	const agrees = ({shape}: Header): boolean => (axis === undefined ? shape : [shape[axis]]).includes(expected);
	// Some families give a few layers other sizes, so one tensor that agrees is enough.
	if (matching.length === 0 || matching.some(tensor => agrees(tensor))) {
		return undefined;
	}

	const said = factors.map(({key, value}) => `${key} ${grouped(value)}`).join(' and ');
	return `${matching[0]!.name} is ${formatShape(matching[0]!.shape)}, but config.json has ${said}.`;
}

function depthMismatch(part: Submodel, tensors: Header[]): string | undefined {
	const depth = statedSize(part, 'num_hidden_layers');
	const layers = new Set(tensors.flatMap(({name}) => /^.*?\b(?:layers?|h|blocks?)\.\d+\./.exec(name)?.[0] ?? []));
	const stacks = new Set([...layers].map(layer => layer.replace(/\d+\.$/, '')));
	if (!depth || stacks.size !== 1) {
		return undefined;
	}

	// Layers that predict further tokens follow the others in the files of DeepSeek-V3 and its like.
	const extra = statedSize(part, 'num_nextn_predict_layers')?.value ?? 0;
	const allowed = [depth.value, depth.value + extra, statedSize(part, 'decoder_layers')?.value];
	return allowed.includes(layers.size)
		? undefined
		: `The weights have ${grouped(layers.size)} layers, but config.json has ${depth.key} ${grouped(depth.value)}.`;
}
