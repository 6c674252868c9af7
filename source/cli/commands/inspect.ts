import {type Inspection, inspectCommand} from '../../api/inspect.js';
import {type Dtype, widthOf} from '../../core/dtypes.js';
import {formatShape, formatSize, grouped, plural} from '../../core/text.js';
import type {Description} from '../../models/examine/inspect.js';
import {formatAdapter} from '../../models/lora/describe.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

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
	ranks?: Array<{file: string; next_worker_id: number | null; worker_states: number}>;
	resharded_from?: {path?: string; world_size?: number} | null;
};

export default cliCommand({
	...inspectCommand,
	isJsonInPipe: true,
	lines(inspection) {
		const tables = [rankTable(inspection as FormatDetails), tensorTable(inspection)].filter(table => table.length > 1);
		return [inspection.path, ...summaryLines(inspection), ...tables.flatMap(table => ['', ...table])];
	},
});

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

/** The ranks of an Energon state. */
function rankTable({ranks = []}: FormatDetails): string[] {
	const rows = ranks.map((rank, index) =>
		[String(index), rank.file, String(rank.next_worker_id ?? ''), String(rank.worker_states)]);
	return columns([['RANK', 'FILE', 'NEXT WORKER', 'WORKER STATES'], ...rows], [0, 2, 3]);
}

function tensorTable({weights = {}, weight_shards: shards}: Inspection): string[] {
	const rows = Object.entries(weights).map(([name, {dtype, shape, sha256}]) => {
		// F4 packs two values in a byte.
		const bytes = shape.reduce((product, length) => product * length, dtype === 'F4' ? 0.5 : widthOf(dtype as Dtype));
		return [name, dtype, formatShape(shape), formatSize(bytes), ...shards ? [shards[name]!] : [], sha256 ?? ''];
	});
	const headings = ['TENSOR', 'DTYPE', 'SHAPE', 'SIZE', ...shards ? ['SHARD'] : [], rows[0]?.at(-1) ? 'SHA-256' : ''];
	return columns([headings, ...rows], [3]);
}
