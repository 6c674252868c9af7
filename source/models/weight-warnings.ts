// Checkpoints that are well-formed, and yet not the model that users take them for.
import {largest, sameNumbers} from '../core/box.js';
import {DamageError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {grouped, listSome, plural} from '../core/text.js';
import {asRecord} from '../formats/codecs/json.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {type Config, readConfig} from '../formats/hf/config.js';

type Shaped = {name: string; shape: number[]};

const isAdapterTensor = (name: string): boolean =>
	/(?:^|\.)lora(?:_(?:embedding_)?[ab]|(?:_linear_layer)?\.(?:down|up))(?:\.|$)/i.test(name);

export const hasAdapterTensors = (weights: Shaped[]): boolean => weights.some(({name}) => isAdapterTensor(name));

export function adapterWarnings(weights: Shaped[]): string[] {
	const count = weights.filter(({name}) => isAdapterTensor(name)).length;
	const warning = `${plural(count, 'LoRA tensor')}: the adapter is not merged, `
		+ `so the base weights alone are not the trained model. ${mention('mergeLora')} merges it.`;
	return count > 0 ? [warning] : [];
}

/** Says that some parameters have no elements, if so. */
export function describeUngathered(weights: Shaped[]): string | undefined {
	const empty = weights.filter(({name, shape}) => sameNumbers(shape, [0]) && /(?:weight|bias)$/.test(name));
	const message = `${plural(empty.length, 'tensor')} of shape [0] (${listSome(empty.map(({name}) => name), 2)}): `
		+ 'the model was probably saved under ZeRO-3 or FSDP without being gathered.';
	// A sound model may have the empty bias of a layer with no outputs.
	return empty.some(({name}) => name.endsWith('weight')) ? message : undefined;
}

/** Where the weights are fewer or smaller than the config says. It goes by common names, and needs no table. */
export function shortfalls(weights: Shaped[], config: Config | undefined): string[] {
	// An adapter that is saved alone covers only the layers that it adapts.
	if (!config || weights.every(({name}) => name.includes('lora_'))) {
		return [];
	}

	const values = {...config.values, ...asRecord(config.values['text_config'])};
	const stated = (...keys: string[]): number =>
		keys.map(key => values[key]).find(value => typeof value === 'number') ?? 0;
	const distinct = (pattern: RegExp): number =>
		new Set(weights.flatMap(({name}) => pattern.exec(name)?.[1] ?? [])).size;
	const rowsOf = (pattern: RegExp): number =>
		largest(weights.filter(({name}) => pattern.test(name)).map(({shape}) => shape[0] ?? 0));

	const sizes = [
		{
			what: 'layers',
			found: distinct(/(?:^|\.)(?:layers?|h|blocks?)\.(\d+)\./),
			wanted: stated('num_hidden_layers', 'n_layer', 'n_layers', 'num_layers'),
		},
		{
			what: 'experts',
			found: Math.max(distinct(/\.experts\.(\d+)\./), rowsOf(/\.experts\.(?:gate_up|down)_proj$/)),
			wanted: stated('num_experts', 'num_local_experts', 'n_routed_experts'),
		},
		{
			what: 'vocabulary rows',
			found: rowsOf(/(?:^|\.)(?:embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$/),
			wanted: stated('vocab_size'),
		},
		{
			what: 'elements in the final norm',
			found: rowsOf(/^(?:model|transformer)\.(?:norm|ln_f)\.weight$/),
			wanted: stated('hidden_size', 'n_embd'),
		},
	];
	return sizes
		.filter(({found, wanted}) => found > 0 && found < wanted)
		.map(({what, found, wanted}) =>
			`The weights have ${grouped(found)} ${what}, but config.json says ${grouped(wanted)}.`);
}

/** What is odd about a checkpoint's weights, given its config. */
export function checkpointWarnings(checkpoint: OpenCheckpoint, {checksSizes = true} = {}): string[] {
	const {weights, sideFiles, problems, unconvertible} = checkpoint;
	const limit = `Not all of its values can be scanned or converted: ${unconvertible}.`;
	const limits = unconvertible === undefined ? [] : [limit];
	try {
		return problems.length > 0
			? limits
			: [
				...limits,
				...[describeUngathered(weights) ?? []].flat(),
				...adapterWarnings(weights),
				...checksSizes ? shortfalls(weights, readConfig(sideFiles)) : [],
			];
	} catch (error) {
		if (error instanceof DamageError) {
			return [...limits, error.message];
		}

		throw error;
	}
}
