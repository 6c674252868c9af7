import type {Dtype} from './dtypes.js';
import type {Problem} from './errors.js';
import type {FileTable} from './file-table.js';
import type {GgmlTypeName} from './ggml-types.js';

export type FormatName
	= 'sharded' | 'hf' | 'torch' | 'dcp' | 'dtensor' | 'deepspeed' | 'boostr' | 'forge' | 'energon' | 'gguf';

/** Rows of numbers, which only pieces.ts reads and writes. */
export type PieceTable = readonly number[] | Uint32Array | Float64Array;

/** A stored tensor: where in the checkpoint's files its elements lie. It holds none of them. */
export type Tensor = {
	name: string;
	dtype: Dtype;
	shape: number[];
	/** Set for an F32 tensor that is stored in half precision, and widened as it is read. */
	storedAs?: 'BF16' | 'F16';
	/** Set for a U8 tensor that is GGUF's blocks: their type, and the shape of the values that they stand for. */
	blocks?: {type: GgmlTypeName; shape: number[]};
	fileTable: FileTable;
	/** A table of the pieces that cover the tensor exactly; see pieces.ts. */
	pieces: PieceTable;
	/** A table of further copies of those pieces, which only verify reads. */
	replicas?: PieceTable;
	/** Set where the checkpoint shows that it is a buffer, which training does not shard. */
	isBuffer?: boolean;
	/** Set where a float dtype only labels packed codes, as with `bnb_4bit_quant_storage`. */
	holdsCodes?: boolean;
};

/** One value of the optimizer's state, such as a parameter's first moment. */
export type OptimizerSlot = {
	/** The parameter's name, or its number where the optimizer keeps no names. */
	parameter: string;
	slot: string;
	tensor: Tensor;
};

/** A file that is carried along as it is. */
export type SideFile = {
	/** Its name in an output, which may include directories. */
	name: string;
	path: string;
	role: 'config' | 'tokenizer' | 'scheduler' | 'rng' | 'dataloader' | 'other';
};

/** A value of GGUF's metadata. An array is only described, since it may be a whole vocabulary. */
export type GgufValue = string | number | boolean | {type: string; length: number};

/** The keys that some formats add to the JSON of `inspect`. */
export type FormatDetails = {
	// The sharded format
	weight_bytes?: number;
	export_family?: string;
	resharded_from?: unknown;
	// DeepSpeed
	zero_stage?: number | null;
	universal?: boolean;
	// Boostr
	strategy?: string;
	// Forge
	manifest?: string;
	tag?: string | null;
	dtype?: string | null;
	shards?: number;
	parent?: string | null;
	model?: Record<string, unknown> | null;
	// GGUF
	metadata?: Record<string, GgufValue>;
	// Energon
	kind?: 'global' | 'per-rank';
	workers_per_rank?: number | null;
	micro_batch_size?: number | null;
	next_worker_ids?: Array<number | null>;
	valid_world_sizes?: number[];
	ranks?: Array<{file: string; next_worker_id: number | null; worker_states: number}>;
};

export type Checkpoint = {
	format: FormatName;
	/** The directory or file that holds the data, as an absolute path. */
	path: string;
	step: number | undefined;
	worldSize: number | undefined;
	/** The training loss by the checkpoint's own record. */
	loss: number | undefined;
	weights: Tensor[];
	hasOptimizer: boolean;
	/** May be empty unless the checkpoint was opened with its optimizer. */
	optimizer: OptimizerSlot[];
	sideFiles: SideFile[];
	/** Every data file, with its checks. */
	fileTable: FileTable;
	/** What is wrong with the structure. Tensors may then lack pieces, so no writer accepts the checkpoint. */
	problems: Problem[];
	warnings: string[];
	/** Why this layout can be verified but not converted. */
	unconvertible?: string;
	details: FormatDetails;
};

export type Evidence = 'sha256' | 'crc32' | 'structure';
