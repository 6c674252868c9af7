import path from 'node:path';
import process from 'node:process';
import type {Command} from 'commander';
import {bytesOf, piecesOf} from '../checkpoint/pieces.js';
import {fileOfRegion} from '../checkpoint/file-table.js';
import {
	formatShape, formatSize, grouped, plural,
} from '../text/format.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {openCheckpoint, requireSound} from '../trainers/open.js';
import {
	type Description, describe, digestsOf, listWeights,
} from '../operations/inspect.js';
import {withControl} from './runners/control.js';
import {describeRanks, openEnergon} from './output/energon.js';
import {
	type JsonFlag, type ReadFlags, type SourceFlags, addReadFlags, addSourceFlags, paths,
} from './flags/common.js';
import {columns, printResult, warn} from './output/print.js';

type Flags = JsonFlag & SourceFlags & ReadFlags & {tensors?: boolean; digest?: boolean};

export function define(command: Command): void {
	command
		.argument('<src...>', 'a checkpoint, or the files of one Energon state', paths)
		.option('--tensors', 'list the weights')
		.option('--digest', 'list them with the SHA-256 of each, which reads them all');
	addReadFlags(addSourceFlags(command)).action(inspect);
}

async function inspect(sources: string[], flags: Flags): Promise<void> {
	const checkpoint = sources.length > 1 ? openEnergon(sources) : openCheckpoint(sources[0]!, {key: flags.key, manifest: flags.manifest});
	const description = describe(checkpoint);
	if (flags.digest) {
		requireSound(checkpoint);
		description.weights = listWeights(checkpoint.weights, await withControl(flags, async control => digestsOf(checkpoint.weights, control)));
	} else if (flags.tensors) {
		description.weights = listWeights(checkpoint.weights);
	}

	printResult(description, flags.json === true || !process.stdout.isTTY, () => [
		checkpoint.path,
		...summaryOf(description),
		...(checkpoint.format === 'energon' ? ['', ...describeRanks(checkpoint)] : []),
		...(description.weights ?? checkpoint.format === 'forge' ? ['', ...tensorTable(checkpoint, description)] : []),
	]);
	for (const warning of description.warnings) {
		warn(warning);
	}
}

type Extras = Partial<Record<'manifest' | 'tag' | 'parent' | 'strategy' | 'kind' | 'zero_stage' | 'workers_per_rank' | 'micro_batch_size' | 'shards', string | number | null>> & {
	model?: Record<string, string | number> | null;
	valid_world_sizes?: number[];
	resharded_from?: {path?: string; world_size?: number} | null;
};

function summaryOf(description: Description): string[] {
	const {tensors, weight_bytes: bytes, dtypes, files} = description;
	const {model, resharded_from: origin, ...extras} = description as Extras;
	const rows: Record<string, string | number | null | undefined> = {
		format: description.format,
		kind: extras.kind,
		strategy: extras.strategy,
		'ZeRO stage': extras.zero_stage,
		manifest: extras.manifest,
		parent: extras.parent,
		tag: extras.tag,
		step: description.step,
		loss: description.loss,
		'world size': description.world_size,
		model: model ? Object.entries(model).map(([key, value]) => key === 'name' ? value : `${key} ${JSON.stringify(value)}`).join(', ') : description.export_family,
		weights: tensors === null ? null : `${plural(tensors, 'tensor')}, ${formatSize(bytes!)} (${Object.entries(dtypes).map(([dtype, count]) => `${grouped(count)} ${dtype}`).join(', ')})`,
		optimizer: tensors === null ? null : (description.has_optimizer ? 'yes' : 'no'),
		'workers per rank': extras.workers_per_rank,
		'micro batch size': extras.micro_batch_size,
		'valid world sizes': extras.valid_world_sizes?.join(', '),
		files: `${grouped(files.length)}, ${formatSize(files.reduce((sum, file) => sum + file.bytes, 0))}`,
		'resharded from': origin && `${origin.path}${origin.world_size ? `, world size ${origin.world_size}` : ''}`,
		problem: description.problem,
	};
	return columns(Object.entries(rows).filter(([, value]) => (value ?? '') !== '').map(([label, value]) => ['', label, String(value)]));
}

function tensorTable({weights, format, fileTable}: OpenCheckpoint, description: Description): string[] {
	const hasDigests = Object.values(description.weights ?? {})[0]?.sha256 !== undefined;
	return columns([
		['TENSOR', 'DTYPE', 'SHAPE', 'SIZE', ...(format === 'forge' ? ['SHARD'] : []), ...(hasDigests ? ['SHA-256'] : [])],
		...weights.map(tensor => [
			tensor.name,
			tensor.dtype,
			formatShape(tensor.shape),
			formatSize(bytesOf(tensor)),
			...(format === 'forge' ? [piecesOf(tensor).map(({region}) => path.basename(fileOfRegion(fileTable, region).path)).join('')] : []),
			...(hasDigests ? [description.weights![tensor.name]!.sha256!] : []),
		]),
	], [3]);
}
