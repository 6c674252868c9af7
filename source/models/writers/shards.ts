import type {Expression} from '../../core/expression.js';
import {bytesOf} from '../../core/pieces.js';
import {formatMembers} from '../../formats/codecs/json.js';
import {type NamedSegment, safetensorsOutput, sortedByName} from '../../formats/codecs/safetensors.js';
import {type Output, copyOf, textOutput} from '../../engine/plan.js';
import {balancedFileLimit} from '../../engine/split.js';

export const pytorchMetadata = {format: 'pt'};

/** Each tensor whole, under its own name. */
export const wholeTensors = (tensors: Expression[]): NamedSegment[] =>
	tensors.map(tensor => ({name: tensor.name, shape: tensor.shape, segment: copyOf(tensor)}));

export type ShardOptions = {
	/** What the library calls its weights file, less the extension. */
	stem: string;
	maxShardSize: number;
	metadata: Record<string, string>;
	/** For the index. Only transformers records it. */
	parameters?: number;
};

const bytesIn = (tensors: Expression[]): number => tensors.reduce((sum, tensor) => sum + bytesOf(tensor), 0);

/** One file, or numbered shards and their index, as save_pretrained writes them. A group is never split. */
export function shardOutputs(groups: Expression[][], options: ShardOptions): Output[] {
	const {stem, maxShardSize, metadata, parameters} = options;
	const shards = fillShards(groups, maxShardSize);
	if (shards.length === 1) {
		return [safetensorsOutput(`${stem}.safetensors`, wholeTensors(shards[0]!), metadata)];
	}

	const padded = (count: number): string => String(count).padStart(5, '0');
	const names = shards.map((_, index) => `${stem}-${padded(index + 1)}-of-${padded(shards.length)}.safetensors`);
	const places = shards.flatMap((shard, index) =>
		shard.map(({name}): [string, string] => [name, JSON.stringify(names[index])]));
	const totals = Object.entries({total_parameters: parameters, total_size: bytesIn(groups.flat())})
		.filter(([, total]) => total !== undefined)
		.map(([key, total]): [string, string] => [key, String(total)]);
	const index = formatMembers([
		['metadata', formatMembers(totals, '  ')],
		['weight_map', formatMembers(sortedByName(places, ([name]) => name), '  ')],
	]);
	return [
		...shards.map((shard, number) => safetensorsOutput(names[number]!, wholeTensors(shard), metadata)),
		textOutput(`${stem}.safetensors.index.json`, `${escapeNonAscii(index)}\n`),
	];
}

/** The size of shard, up to 5GB, that gives each of `parts` Slurm jobs about as much to write. */
export function shardSizeForParts(groups: Expression[][], parts: number | undefined): number {
	return balancedFileLimit(limit => fillShards(groups, limit).map(shard => bytesIn(shard)), parts);
}

function fillShards(groups: Expression[][], limit: number): Expression[][] {
	const shards: Expression[][] = [];
	let open: Expression[][] = [];
	let openBytes = 0;
	for (const group of groups) {
		const bytes = bytesIn(group);
		// A group over the limit gets a shard at once, numbered before the one that is being filled.
		if (bytes > limit) {
			shards.push(group);
			continue;
		}

		if (openBytes + bytes > limit) {
			shards.push(open.flat());
			open = [];
			openBytes = 0;
		}

		open.push(group);
		openBytes += bytes;
	}

	return open.length > 0 ? [...shards, open.flat()] : shards;
}

// As Python's json module does.
function escapeNonAscii(json: string): string {
	return json.replaceAll(/[^\n -~]/g, unit => String.raw`\u${unit.codePointAt(0)!.toString(16).padStart(4, '0')}`);
}
