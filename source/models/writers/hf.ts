// The safetensors that save_pretrained writes, for transformers, diffusers or peft.
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {bytesOf} from '../../core/pieces.js';
import {type Output, textOutput} from '../../engine/plan.js';
import {balancedFileLimit} from '../../engine/split.js';
import {formatMembers} from '../../formats/codecs/json.js';
import {sortedByName} from '../../formats/codecs/safetensors.js';
import {safetensorsFile} from '../conversions/conversion.js';
import {describeMapping} from '../mapping/report.js';
import {frameworkOf, frameworkTitles} from '../pretraining/recognise.js';
import type {WriteRequest, WrittenFiles} from './writer.js';

export default function writeHf(request: WriteRequest): WrittenFiles {
	const {model, library, fileName, raw} = request;
	// Megatron's and torchtitan's own names come with a warning of their own.
	const needsConfig = raw ? fileName === undefined : frameworkOf({weights: model.tensors}) === undefined;
	const warning = `There is no config.json, so ${library.name} cannot load the result yet. `
		+ `${mention('config')} adds one.`;
	return {
		outputs: fileName === undefined
			? shardOutputs(request)
			: [safetensorsFile(fileName, model.tensors, library.metadata)],
		warnings: needsConfig && !library.isAdapter && !model.config ? [warning] : [],
		lines: mappingLines(request),
	};
}

function mappingLines({model: {report, details}, dryRun = false}: WriteRequest): string[] {
	// A conversion from Megatron or torchtitan changes every name, and leaves the family's rules nothing to report.
	if (report && details.converted_from) {
		return [`Converted from ${frameworkTitles[details.converted_from]} to ${report.class ?? report.family}.`];
	}

	return report ? describeMapping(report, dryRun) : [];
}

const bytesIn = (tensors: Expression[]): number => tensors.reduce((sum, tensor) => sum + bytesOf(tensor), 0);

/** One file, or numbered shards and their index, as save_pretrained writes them. A group is never split. */
function shardOutputs({model, library, maxShardSize, inParts, parts}: WriteRequest): Output[] {
	const {stem, metadata} = library;
	const byName = new Map(model.tensors.map(tensor => [tensor.name, tensor]));
	const groups = model.shardGroups.map(group => group.map(name => byName.get(name)!));
	const asked = maxShardSize ?? (inParts ? shardSizeForParts(groups, parts) : undefined);
	const shards = fillShards(groups, library.isAdapter ? Infinity : asked ?? library.shardSize!);
	if (shards.length === 1) {
		return [safetensorsFile(`${stem}.safetensors`, shards[0]!, metadata)];
	}

	const parameters = library.name === 'transformers' ? model.parameters : undefined;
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
		...shards.map((shard, number) => safetensorsFile(names[number]!, shard, metadata)),
		textOutput(`${stem}.safetensors.index.json`, `${escapeNonAscii(index)}\n`),
	];
}

/** The size of shard, up to 5GB, that gives each of `parts` Slurm jobs about as much to write. */
function shardSizeForParts(groups: Expression[][], parts: number | undefined): number {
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
