// What `inspect` prints for people.
import {fileOfRegion} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {bytesOf, piecesOf} from '../../core/pieces.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {Description} from '../../models/examine/inspect.js';
import {formatAdapter} from '../../models/lora/describe.js';
import {basename} from '../../storage/location.js';
import {formatShape, formatSize, grouped, plural} from '../../core/text.js';
import {columns} from './columns.js';
import {describeRanks} from './energon.js';

type Cell = string | number | null | undefined;

/** The keys that only some formats add to a description. */
type FormatDetails = {
	kind?: Cell;
	strategy?: Cell;
	zero_stage?: Cell;
	manifest?: Cell;
	parent?: Cell;
	tag?: Cell;
	workers_per_rank?: Cell;
	micro_batch_size?: Cell;
	model?: Record<string, string | number> | null;
	valid_world_sizes?: number[];
	resharded_from?: {path?: string; world_size?: number} | null;
};

export function descriptionLines(checkpoint: OpenCheckpoint, description: Description): string[] {
	const lines = [checkpoint.path, ...summaryLines(description)];
	if (checkpoint.format === 'energon') {
		lines.push('', ...describeRanks(checkpoint));
	}

	const listsTensors = description.weights !== undefined || checkpoint.format === 'forge';
	return listsTensors ? [...lines, '', ...tensorTable(checkpoint, description)] : lines;
}

function summaryLines(description: Description): string[] {
	const details = description as FormatDetails;
	const {files, parallel_sizes: parallelSizes} = description;
	const hasOptimizer = description.has_optimizer ? 'yes' : 'no';
	const rows: Record<string, Cell> = {
		format: description.format,
		trainer: description.trainer,
		kind: details.kind,
		strategy: details.strategy,
		'ZeRO stage': details.zero_stage,
		manifest: details.manifest,
		parent: details.parent,
		tag: details.tag,
		step: description.step,
		loss: description.loss,
		'world size': description.world_size,
		'parallel sizes': parallelSizes && describeParallelSizes(parallelSizes),
		model: details.model ? describeModel(details.model) : description.export_family,
		adapter: description.adapter && formatAdapter(description.adapter),
		weights: describeWeights(description),
		optimizer: description.tensors === null ? null : hasOptimizer,
		'workers per rank': details.workers_per_rank,
		'micro batch size': details.micro_batch_size,
		'valid world sizes': details.valid_world_sizes?.join(', '),
		files: `${grouped(files.length)}, ${formatSize(files.reduce((sum, file) => sum + file.bytes, 0))}`,
		'resharded from': describeOrigin(details),
		problem: description.problem,
	};
	const known = Object.entries(rows).filter(([, value]) => (value ?? '') !== '');
	return columns(known.map(([label, value]) => ['', label, String(value)]));
}

function describeParallelSizes(sizes: Record<string, number>): string {
	return Object.entries(sizes).map(([kind, size]) => `${kind.replace('_', ' ')} ${size}`).join(', ');
}

function describeModel(model: Record<string, string | number>): string {
	return Object.entries(model)
		.map(([key, value]) => key === 'name' ? value : `${key} ${JSON.stringify(value)}`)
		.join(', ');
}

function describeWeights({tensors, weight_bytes: bytes, dtypes}: Description): Cell {
	if (tensors === null || bytes === null) {
		return null;
	}

	const counts = Object.entries(dtypes).map(([dtype, count]) => `${grouped(count)} ${dtype}`);
	return `${plural(tensors, 'tensor')}, ${formatSize(bytes)} (${counts.join(', ')})`;
}

function describeOrigin({resharded_from: origin}: FormatDetails): Cell {
	return origin?.world_size ? `${origin.path}, world size ${origin.world_size}` : origin?.path;
}

function tensorTable({weights, format, fileTable}: OpenCheckpoint, {weights: listed = {}}: Description): string[] {
	const cells: Record<string, (tensor: Tensor) => string> = {
		TENSOR: ({name}) => name,
		DTYPE: ({dtype}) => dtype,
		SHAPE: ({shape}) => formatShape(shape),
		SIZE: tensor => formatSize(bytesOf(tensor)),
	};
	if (format === 'forge') {
		const fileName = (region: number): string => basename(fileOfRegion(fileTable, region).path);
		cells['SHARD'] = tensor => piecesOf(tensor).map(({region}) => fileName(region)).join('');
	}

	if (Object.values(listed)[0]?.sha256 !== undefined) {
		cells['SHA-256'] = ({name}) => listed[name]!.sha256!;
	}

	const headings = Object.keys(cells);
	const rows = weights.map(tensor => Object.values(cells).map(cell => cell(tensor)));
	return columns([headings, ...rows], [headings.indexOf('SIZE')]);
}
