// Where the shapes of a language model's weights disagree with its config.
import {formatShape, grouped} from '../../text/format.js';
import type {Family} from './family.js';
import {type Part, keyOfSetting, numberSetting} from './parts.js';

/** A tensor under its memory name. */
export type Shaped = {name: string; shape: number[]};

const embeddingName = /^(?:embeddings\.)?(?:embed_tokens|wte|word_embeddings|embed_in|shared|embeddings)\.weight$/;

// Their embeddings have rows beyond `vocab_size`, for special tokens.
const longerEmbeddings = new Set(['mllama_text_model', 'moshi', 'moshi_depth']);

export type Resize = {path: string[]; stated: number; rows: number};

/** The change to config.json that fits it to an embedding that was resized for new tokens. */
export function findResizedVocabulary(family: Family, tensors: Shaped[]): Resize | undefined {
	const part = textPart(family);
	const stated = numberSetting(part, 'vocab_size');
	const embedding = tensors.find(({name}) => family.parts.some(({prefix, settingsPath}) =>
		settingsPath.join(',') === family.languageModel.settingsPath.join(',')
		&& name.startsWith(prefix)
		&& embeddingName.test(name.slice(prefix.length))));
	const rows = embedding?.shape[0];
	const head = tensors.find(({name}) => /(?:^|\.)lm_head\.weight$/.test(name));
	const isResized = stated !== undefined && rows !== undefined && rows > 0 && rows !== stated
		&& (head?.shape[0] ?? rows) === rows && !longerEmbeddings.has(part.modelType);
	return isResized ? {path: [...part.settingsPath, keyOfSetting(part, 'vocab_size') ?? 'vocab_size'], stated, rows} : undefined;
}

// Some older configs, such as Qwen2-VL's, have the language model's settings at the top and no `text_config`.
function textPart({languageModel, parts}: Family): Part {
	const isFlat = Object.keys(languageModel.settings).length === 0;
	return isFlat ? {...languageModel, settings: parts[0]!.settings, settingsPath: []} : languageModel;
}

/** An axis of the tensors that match `name`, and the settings whose product is its length. */
type SizeCheck = {name: RegExp; axis: number; settings: string[]};

const checks: SizeCheck[] = [
	{name: /\.(?:input_layernorm|ln_1|attention\.output\.LayerNorm)\.weight$/, axis: 0, settings: ['hidden_size']},
	{name: /\.(?:mlp\.down_proj|\d\.output\.dense)\.weight$/, axis: 1, settings: ['intermediate_size']},
	{name: /\.experts\.down_proj$/, axis: 0, settings: ['num_local_experts']},
	{name: /\.experts\.down_proj$/, axis: 0, settings: ['num_experts']},
	{name: /\.self_attn\.k_proj\.weight$/, axis: 0, settings: ['num_key_value_heads', 'head_dim']},
	{name: /(?:^|\.)wpe\.weight$/, axis: 0, settings: ['max_position_embeddings']},
	{name: /(?:^|\.)lm_head\.weight$/, axis: 0, settings: ['vocab_size']},
];

/** One sentence for each setting that the weights contradict. Settings that config.json leaves out are not checked. */
export function findMismatches(family: Family, tensors: Shaped[], resize: Resize | undefined): string[] {
	const part = textPart(family);
	const otherParts = family.parts.filter(({settingsPath}) => settingsPath.length > 0
		&& !family.languageModel.settingsPath.join(',').startsWith(settingsPath.join(',')));
	const own = tensors.filter(({name}) => family.has(name) && !otherParts.some(({prefix}) => name.startsWith(prefix)));
	const relevant = checks.filter(({settings}) => !(resize && settings.includes('vocab_size')));
	return [...relevant.map(check => sizeMismatch(check, part, own)), depthMismatch(part, own)]
		.filter(mismatch => mismatch !== undefined);
}

function stated(part: Part, name: string): {key: string; value: number} | undefined {
	const key = keyOfSetting(part, name);
	const value = key === undefined ? 0 : part.settings[key] as number;
	// A size of 0 stands for one that the family works out itself.
	return value > 0 ? {key: key!, value} : undefined;
}

function sizeMismatch({name, axis, settings}: SizeCheck, part: Part, tensors: Shaped[]): string | undefined {
	const factors = settings.map(setting => stated(part, setting)).filter(factor => factor !== undefined);
	const expected = factors.reduce((product, {value}) => product * value, 1);
	const matching = tensors.filter(tensor => name.test(tensor.name));
	// Some families give a few layers other sizes, so one tensor that agrees is enough.
	if (factors.length < settings.length || matching.length === 0 || matching.some(({shape}) => shape[axis] === expected)) {
		return undefined;
	}

	const said = factors.map(({key, value}) => `${key} ${grouped(value)}`).join(' and ');
	return `${matching[0]!.name} is ${formatShape(matching[0]!.shape)}, but config.json has ${said}.`;
}

function depthMismatch(part: Part, tensors: Shaped[]): string | undefined {
	const depth = stated(part, 'num_hidden_layers');
	const layers = new Set(tensors.flatMap(({name}) => /^.*?\b(?:layers?|h|blocks?)\.\d+\./.exec(name)?.[0] ?? []));
	const stacks = new Set([...layers].map(layer => layer.replace(/\d+\.$/, '')));
	// Layers that predict further tokens follow the others in the files of DeepSeek-V3 and its like.
	const extra = stated(part, 'num_nextn_predict_layers')?.value ?? 0;
	const allowed = [depth?.value, (depth?.value ?? 0) + extra, stated(part, 'decoder_layers')?.value];
	if (!depth || stacks.size !== 1 || allowed.includes(layers.size)) {
		return undefined;
	}

	return `The weights have ${grouped(layers.size)} layers, but config.json has ${depth.key} ${grouped(depth.value)}.`;
}
