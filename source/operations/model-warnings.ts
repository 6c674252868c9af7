// Checkpoints that are well-formed, and yet not the model that users take them for.
import {largest} from '../checkpoint/box.js';
import type {Tensor} from '../checkpoint/model.js';
import {grouped, listSome, plural} from '../text/format.js';
import {isRecord} from '../codecs/json.js';
import type {Config} from '../formats/hf/config.js';

export function modelWarnings(weights: Tensor[], config: Config | undefined): string[] {
	const hollow = weights.filter(({name, shape}) => shape.length === 1 && shape[0] === 0 && /(?:weight|bias)$/.test(name)).map(({name}) => name);
	const adapters = weights.filter(({name}) => /(?:^|\.)lora_(?:embedding_)?[ab](?:\.|$)/i.test(name));
	return [
		...(hollow.length > 0 ? [`${plural(hollow.length, 'tensor')} of shape [0] (${listSome(hollow, 2)}): the model was probably saved under ZeRO-3 or FSDP without being gathered.`] : []),
		...(adapters.length > 0 ? [`${plural(adapters.length, 'LoRA tensor')}: the adapter is not merged, so the base weights alone are not the trained model.`] : []),
		...shortfalls(weights, config),
	];
}

/** Where the weights are fewer or smaller than the config says. */
export function shortfalls(weights: Tensor[], config: Config | undefined): string[] {
	const values = {...config?.values, ...(isRecord(config?.values['text_config']) ? config.values['text_config'] : {})};
	const stated = (...keys: string[]): number => keys.map(key => values[key]).find(value => typeof value === 'number') ?? 0;
	const distinct = (pattern: RegExp): number => new Set(weights.flatMap(({name}) => pattern.exec(name)?.[1] ?? [])).size;
	const rowsOf = (pattern: RegExp): number => largest(weights.filter(({name}) => pattern.test(name)).map(({shape}) => shape[0] ?? 0));
	// An adapter saved alone covers only the layers that it adapts.
	const isAdapter = weights.every(({name}) => name.includes('lora_'));

	const sizes: Array<[string, number, number]> = config && !isAdapter
		? [
			['layers', distinct(/(?:^|\.)(?:layers?|h|blocks?)\.(\d+)\./), stated('num_hidden_layers', 'n_layer', 'n_layers', 'num_layers')],
			['experts', Math.max(distinct(/\.experts\.(\d+)\./), rowsOf(/\.experts\.(?:gate_up|down)_proj$/)), stated('num_experts', 'num_local_experts', 'n_routed_experts')],
			['vocabulary rows', rowsOf(/(?:^|\.)(?:embed_tokens|wte|word_embeddings|embed_in|shared)\.weight$/), stated('vocab_size')],
			['elements in the final norm', rowsOf(/^(?:model|transformer)\.(?:norm|ln_f)\.weight$/), stated('hidden_size', 'n_embd')],
		]
		: [];
	return sizes.filter(([, found, wanted]) => found > 0 && found < wanted).map(([what, found, wanted]) => `The weights have ${grouped(found)} ${what}, but config.json says ${grouped(wanted)}.`);
}
