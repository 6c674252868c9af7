// Sorts the tensors that peft saves, by their names, into the adapter's parts and ordinary weights.
import {getOrInsert} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {type Expression, named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';

/** What peft puts before the model's own names. */
export const peftPrefix = 'base_model.model.';

/** The adapter's tensors for one layer. They keep their stored names, so that messages can quote them. */
export type LoraLayer = {
	/** The module's name in the model, such as `model.layers.0.self_attn.q_proj`. */
	module: string;
	/** How many other adapter layers wrap this one. A module gets one for each parameter in `target_parameters`. */
	depth: number;
	isEmbedding: boolean;
	/** `lora_A` and `lora_B`. */
	down: Expression;
	up: Expression;
	/** With `lora_bias`. */
	bias?: Expression;
	/** With DoRA. */
	magnitude?: Expression;
};

export type AdapterTensors = {
	/** The adapter's name. It is in the keys of a state dict, and not in those of an adapter's own file. */
	name: string | undefined;
	layers: LoraLayer[];
	/** The trained copies of `modules_to_save`, under the model's names, each with the name of its module. */
	copies: Array<{module: string; tensor: Expression}>;
	/** The trained rows of `trainable_token_indices`, by module. */
	tokenRows: Map<string, Expression>;
	/** All other weights, under the model's names: the whole base, or only some that were trained or resized. */
	weights: Expression[];
	/** Tensors that lie outside the PeftModel, such as a value head beside it. */
	outside: Expression[];
};

type Part = 'down' | 'up' | 'bias' | 'magnitude';

const optionalName = String.raw`(?:\.(?<adapter>(?!weight$)[^.]+))?`;
const layerPattern = (ending: string, suffix: string): RegExp =>
	new RegExp(String.raw`^(?<path>.+)\.${ending}${optionalName}${suffix}$`);

const layerPatterns: Array<[Part, RegExp]> = [
	['down', layerPattern('lora_A', String.raw`\.weight`)],
	['up', layerPattern('lora_B', String.raw`\.weight`)],
	['bias', layerPattern('lora_B', String.raw`\.bias`)],
	// The older names of diffusers.
	['down', layerPattern(String.raw`lora(?:_linear_layer)?\.down`, String.raw`\.weight`)],
	['up', layerPattern(String.raw`lora(?:_linear_layer)?\.up`, String.raw`\.weight`)],
	['down', layerPattern('lora_embedding_A', '')],
	['up', layerPattern('lora_embedding_B', '')],
	['magnitude', layerPattern('lora_magnitude_vector', String.raw`(?:\.weight)?`)],
];

const tokenPattern = layerPattern(String.raw`token_adapter\.trainable_tokens_delta`, '');

/** Which tensor of which layer a name is, if it is an adapter's. */
export function matchLayer(name: string): {part: Part; path: string; adapter?: string} | undefined {
	for (const [part, pattern] of name.includes('.lora') ? layerPatterns : []) {
		const groups = pattern.exec(name)?.groups;
		if (groups) {
			return {part, path: groups['path']!, adapter: groups['adapter']};
		}
	}

	return undefined;
}

export const isLoraTensor = ({name}: {name: string}): boolean => matchLayer(name) !== undefined;

/** The names of the adapters in a state dict. An adapter's own file has none. */
export function adapterNamesOf(tensors: Expression[]): string[] {
	return [...new Set(tensors.flatMap(({name}) => matchLayer(name)?.adapter ?? []))];
}

/** `wanted` picks one of several adapters. `path` is the checkpoint's, for messages. */
export function sortAdapterTensors(tensors: Expression[], path: string, wanted?: string): AdapterTensors {
	const chosen = chooseAdapter(adapterNamesOf(tensors), path, wanted);
	const isChosen = (adapter: string | undefined): boolean => adapter === undefined || adapter === chosen;
	const prefix = prefixOf(tensors, path);
	const sorted: AdapterTensors = {
		name: chosen, layers: [], copies: [], tokenRows: new Map(), weights: [], outside: [],
	};
	const layers = new Map<string, Partial<Record<Part, Expression>>>();
	for (const tensor of tensors) {
		if (!tensor.name.startsWith(prefix)) {
			sorted.outside.push(tensor);
			continue;
		}

		const name = tensor.name.slice(prefix.length);
		const layer = matchLayer(name);
		const tokens = tokenPattern.exec(name)?.groups;
		const copy = matchCopy(name, chosen !== undefined);
		if (!isChosen(layer?.adapter ?? tokens?.['adapter'] ?? copy?.adapter)) {
			continue;
		}

		if (layer) {
			getOrInsert(layers, layer.path, (): Partial<Record<Part, Expression>> => ({}))[layer.part] = tensor;
		} else if (tokens) {
			sorted.tokenRows.set(tokens['path']!, tensor);
		} else if (copy) {
			sorted.copies.push({module: copy.module, tensor: named(tensor, copy.name)});
		} else {
			sorted.weights.push(named(tensor, modelName(name, path)));
		}
	}

	return {...sorted, layers: [...layers].map(([layerPath, parts]) => completeLayer(layerPath, parts, path))};
}

function chooseAdapter(names: string[], path: string, wanted: string | undefined): string | undefined {
	if (wanted !== undefined && names.length > 0 && !names.includes(wanted)) {
		const message = `${path} has no adapter called ${wanted}. It has ${listSome(names, 8)}.`;
		throw new UserError('unknown-adapter', message, {path, adapters: names});
	}

	if (wanted === undefined && names.length > 1) {
		const message = `${path} holds the adapters ${listSome(names, 8)}. Pick one with ${mention('adapter')}.`;
		throw new UserError('several-adapters', message, {path, adapters: names});
	}

	return names.length === 0 ? undefined : wanted ?? names[0];
}

// A training module may hold the PeftModel under a name of its own. With `add_adapter` there is no prefix at all.
function prefixOf(tensors: Expression[], path: string): string {
	const wrapped = tensors.filter(tensor => isLoraTensor(tensor) && tensor.name.includes(peftPrefix));
	const prefixes = [...new Set(wrapped.map(({name}) => name.slice(0, name.indexOf(peftPrefix))))];
	// One that has no prefix is the model itself, and the others are copies beside it, such as an EMA.
	if (prefixes.length > 1 && !prefixes.includes('')) {
		const message = `${path} holds a PeftModel under each of the prefixes "${prefixes.join('" and "')}". `
			+ `Choose one, as with ${mention('stripPrefix', prefixes[0])}`;
		throw new UserError('ambiguous-prefix', message, {path, prefixes});
	}

	return prefixes.length === 0 ? '' : prefixes.toSorted()[0]! + peftPrefix;
}

type Copy = {module: string; name: string; adapter?: string};

function matchCopy(name: string, hasAdapterName: boolean): Copy | undefined {
	const [module, rest] = name.split('.modules_to_save.') as [string, string?];
	if (rest === undefined) {
		return undefined;
	}

	const parts = rest.split('.');
	const adapter = hasAdapterName ? parts.shift() : undefined;
	return {module, name: [module, ...parts].join('.'), adapter};
}

function modelName(name: string, path: string): string {
	if (/\.lora_[^.]+/.test(name)) {
		const message = `${path} holds ${name}, which belongs to a variant of LoRA that ckptop does not know.`;
		throw new UserError('unsupported-adapter', message, {path, tensor: name});
	}

	return name.replaceAll(/\.(?:base_layer|original_module|token_adapter)(?=\.)/g, '');
}

/** The model's name for a weight that was picked out of a PeftModel's state dict, and saved in a file by itself. */
export function withModelName(tensor: Expression, path: string): Expression {
	const name = tensor.name.split(peftPrefix).at(-1)!;
	return named(tensor, modelName(name.replace(/\.modules_to_save\.[^.]+/, ''), path));
}

function completeLayer(layerPath: string, parts: Partial<Record<Part, Expression>>, path: string): LoraLayer {
	const {down, up, bias, magnitude} = parts;
	if (!down || !up) {
		const present = (down ?? up ?? bias ?? magnitude)!.name;
		const message = `${path} holds ${present}, but not the ${down ? 'lora_B' : 'lora_A'} that goes with it.`;
		throw new UserError('incomplete-adapter', message, {path, tensor: present});
	}

	const steps = layerPath.split('.');
	const module = steps.filter(step => step !== 'base_layer');
	const isEmbedding = down.name.includes('.lora_embedding_A');
	return {module: module.join('.'), depth: steps.length - module.length, isEmbedding, down, up, bias, magnitude};
}

/** Whether it is a PeftModel's whole state dict, in which each adapted module has its own weights too. */
export function holdsBase({name, layers, weights}: AdapterTensors): boolean {
	// Biases do not count: where they were trained, a state without the frozen weights has them too.
	const modules = new Set(weights.filter(each => !each.name.endsWith('bias')).map(each => moduleOf(each.name)));
	return name !== undefined && layers.every(({module}) => modules.has(module));
}

export const moduleOf = (parameter: string): string => parameter.slice(0, Math.max(0, parameter.lastIndexOf('.')));

/** Whether a name lies in one of a model's numbered layers, as no embedding or head does. */
export const isInLayer = (name: string): boolean => /\.\d+\./.test(name);

export const lastPartOf = (name: string): string => name.slice(name.lastIndexOf('.') + 1);
