import {type Inspection, inspectCommand} from '../../api/inspect.js';
import {volume} from '../../core/box.js';
import type {GgufValue} from '../../core/checkpoint.js';
import {isDtype, widthOf} from '../../core/dtypes.js';
import {type GgmlTypeName, ggmlBytes} from '../../core/ggml-types.js';
import {formatShape, formatSize, grouped, plural} from '../../core/text.js';
import type {Description} from '../../models/examine/inspect.js';
import {formatAdapter} from '../../models/lora/describe.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

type Cell = string | number | null | undefined;

export default cliCommand({
	...inspectCommand,
	isJsonInPipe: true,
	lines(inspection) {
		const tables = [rankTable, metadataTable, tensorTable].map(table => table(inspection))
			.filter(table => table.length > 1);
		return [inspection.path, ...summaryLines(inspection), ...tables.flatMap(table => ['', ...table])];
	},
});

function summaryLines(description: Description): string[] {
	const {files, parallel_sizes: parallelSizes} = description;
	const hasOptimizer = description.has_optimizer ? 'yes' : 'no';
	const rows: Record<string, Cell> = {
		format: description.format,
		trainer: description.trainer,
		kind: description.kind,
		strategy: description.strategy,
		'ZeRO stage': description.zero_stage,
		manifest: description.manifest,
		parent: description.parent,
		tag: description.tag,
		step: description.step,
		loss: description.loss,
		'world size': description.world_size,
		'parallel sizes': parallelSizes && describeParallelSizes(parallelSizes),
		model: description.model ? describeModel(description.model) : description.export_family,
		adapter: description.adapter && formatAdapter(description.adapter),
		quantisation: description.quantisation,
		weights: describeWeights(description),
		optimizer: description.tensors === null ? null : hasOptimizer,
		'workers per rank': description.workers_per_rank,
		'micro batch size': description.micro_batch_size,
		'valid world sizes': description.valid_world_sizes?.join(', '),
		files: `${grouped(files.length)}, ${formatSize(files.reduce((sum, file) => sum + file.bytes, 0))}`,
		'resharded from': describeOrigin(description),
		problem: description.problem,
	};
	const known = Object.entries(rows).filter(([, value]) => (value ?? '') !== '');
	return columns(known.map(([label, value]) => ['', label, String(value)]));
}

function describeParallelSizes(sizes: Record<string, number>): string {
	return Object.entries(sizes).map(([kind, size]) => `${kind.replace('_', ' ')} ${size}`).join(', ');
}

function describeModel(model: Record<string, unknown>): string {
	return Object.entries(model)
		.map(([key, value]) => key === 'name' ? String(value) : `${key} ${JSON.stringify(value)}`)
		.join(', ');
}

function describeWeights({tensors, weight_bytes: bytes, dtypes}: Description): Cell {
	if (tensors === null || bytes === null) {
		return null;
	}

	const counts = Object.entries(dtypes).map(([dtype, count]) => `${grouped(count)} ${dtype}`);
	return `${plural(tensors, 'tensor')}, ${formatSize(bytes)} (${counts.join(', ')})`;
}

function describeOrigin({resharded_from}: Description): Cell {
	const origin = resharded_from as {path?: string; world_size?: number} | null;
	return origin?.world_size ? `${origin.path}, world size ${origin.world_size}` : origin?.path;
}

/** The ranks of an Energon state. */
function rankTable({ranks = []}: Description): string[] {
	const rows = ranks.map((rank, index) =>
		[String(index), rank.file, String(rank.next_worker_id ?? ''), String(rank.worker_states)]);
	return columns([['RANK', 'FILE', 'NEXT WORKER', 'WORKER STATES'], ...rows], [0, 2, 3]);
}

const longestValueShown = 60;

/** The metadata of a GGUF file. */
function metadataTable({metadata = {}}: Description): string[] {
	const describe = (value: GgufValue): string => {
		if (typeof value === 'object') {
			return `${grouped(value.length)} × ${value.type}`;
		}

		const text = String(value).replaceAll(/\s+/g, ' ');
		return text.length > longestValueShown ? `${text.slice(0, longestValueShown)}…` : text;
	};

	return columns([['KEY', 'VALUE'], ...Object.entries(metadata).map(([key, value]) => [key, describe(value)])]);
}

function bytesPerValue(dtype: string): number {
	if (!isDtype(dtype)) {
		return ggmlBytes(dtype as GgmlTypeName, 1);
	}

	// F4 packs two values in a byte.
	return dtype === 'F4' ? 0.5 : widthOf(dtype);
}

function tensorTable({weights = {}, weight_shards: shards}: Inspection): string[] {
	const rows = Object.entries(weights).map(([name, {dtype, shape, sha256}]) => {
		const bytes = volume(shape) * bytesPerValue(dtype);
		return [name, dtype, formatShape(shape), formatSize(bytes), ...shards ? [shards[name]!] : [], sha256 ?? ''];
	});
	const headings = ['TENSOR', 'DTYPE', 'SHAPE', 'SIZE', ...shards ? ['SHARD'] : [], rows[0]?.at(-1) ? 'SHA-256' : ''];
	return columns([headings, ...rows], [3]);
}
