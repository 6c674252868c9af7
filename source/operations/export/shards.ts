import {compareNaturally} from '../../text/format.js';
import {type NamedSegment, safetensorsOutput, sortedByName} from '../../codecs/safetensors.js';
import {formatMembers} from '../../codecs/json.js';
import {type Output, segmentBytes, textOutput} from '../../engine/plan.js';

export const defaultShardSize = 50e9;
export const pytorchMetadata = {format: 'pt'};

/** The order in which transformers fills shards: by each dotted part in turn, with numbers as numbers. */
export function inSavingOrder<Item extends {name: string}>(items: Item[]): Item[] {
	const compareParts = (a: string, b: string): number => /^\d+$/.test(a) && /^\d+$/.test(b) ? compareNaturally(a, b) : Number(a > b) - Number(a < b);
	return items.map(item => ({item, parts: item.name.split('.')})).toSorted((a, b) => {
		const at = a.parts.findIndex((part, index) => part !== b.parts[index]);
		return at === -1 || at >= b.parts.length ? a.parts.length - b.parts.length : compareParts(a.parts[at]!, b.parts[at]!);
	}).map(({item}) => item);
}

const bytesIn = (tensors: NamedSegment[]): number => tensors.reduce((sum, {segment}) => sum + segmentBytes(segment), 0);

/** `model.safetensors`, or numbered shards and their index, split as save_pretrained does. */
export function shardOutputs(items: NamedSegment[][], limit: number, parameters: number): Output[] {
	const shards: NamedSegment[][] = [];
	let open: NamedSegment[][] = [];
	let openBytes = 0;
	for (const item of items) {
		const bytes = bytesIn(item);
		// It gets its file at once, ahead of the shard that is being filled.
		if (bytes > limit) {
			shards.push(item);
			continue;
		}

		if (openBytes + bytes > limit) {
			shards.push(open.flat());
			[open, openBytes] = [[], 0];
		}

		open.push(item);
		openBytes += bytes;
	}

	shards.push(...(open.length > 0 ? [open.flat()] : []));
	if (shards.length === 1) {
		return [safetensorsOutput('model.safetensors', shards[0]!, pytorchMetadata)];
	}

	const nameOf = (index: number): string => `model-${String(index + 1).padStart(5, '0')}-of-${String(shards.length).padStart(5, '0')}.safetensors`;
	const places = shards.flatMap((shard, index) => shard.map(({name}): [string, string] => [name, JSON.stringify(nameOf(index))]));
	const index = formatMembers([
		['metadata', formatMembers([['total_parameters', String(parameters)], ['total_size', String(bytesIn(items.flat()))]], '  ')],
		['weight_map', formatMembers(sortedByName(places, ([name]) => name), '  ')],
	]);
	return [...shards.map((shard, number) => safetensorsOutput(nameOf(number), shard, pytorchMetadata)), textOutput('model.safetensors.index.json', `${asAscii(index)}\n`)];
}

// As Python's json writes it.
const asAscii = (json: string): string => json.replaceAll(/[^\n -~]/g, character => String.raw`\u${character.codePointAt(0)!.toString(16).padStart(4, '0')}`);
