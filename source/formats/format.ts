import type {Checkpoint, FormatName, Tensor} from '../checkpoint/model.js';
import type {Dict, Value} from '../codecs/pickle/values.js';
import type {Output} from '../engine/plan.js';

export type OpenOptions = {
	/** Which weights to take where there are several. */
	key?: string;
	manifest?: string;
	/** Also reads the optimizer's tensors, where that costs more than checking its files. */
	optimizer?: boolean;
};

export type Format = {
	name: FormatName;
	/** Whether a directory with these entries is a checkpoint of this format, even a half-written one. */
	claims: (names: string[], directory: string) => boolean;
	/** Entries that mean nothing without their siblings, and so stand for the directory around them. */
	parts?: RegExp;
	open: (path: string, options: OpenOptions) => OpenCheckpoint;
};

export type Component = 'weights' | 'optimizer' | 'scheduler' | 'rng' | 'dataloader';
export type ComponentOutcome = 'exact' | 'copied' | 'reset' | 'dropped';

/** A checkpoint, with the things that only the format that read it can do. */
export type OpenCheckpoint = Checkpoint & {
	/** All that belongs to it, if that is more than `path`. Nothing may be written there. */
	root?: string;
	/** State that lies among the data, and is lost in a conversion to another format. */
	embedded?: Component[];
	/** The full shapes are inferred from the parts, so a missing last rank looks like a smaller model. */
	hasInferredShapes?: boolean;
	/** Needs `OpenOptions.optimizer`. Throws the reason if the state cannot be tied to parameters' names. */
	nameOptimizer?: () => NamedOptimizer;
	/** The metadata of a single safetensors file made from it by `to-safetensors`. */
	fileMetadata?: () => Record<string, string>;
	/** Lays the checkpoint out again in its own format. */
	reshard?: (request: ReshardTarget) => ReshardedFiles;
};

/** One slot of a parameter's state: a whole tensor, or a value that every rank holds. */
export type SlotValue = {tensor?: Tensor; value: () => Value};

export type NamedOptimizer = {
	state: Map<string, Map<string, SlotValue>>;
	/** Each group's `params` are names. */
	groups: Dict[];
	/** What users should know about how it was read. */
	notes: string[];
};

export type ReshardTarget = {
	worldSize: number | undefined;
	dropOptimizer: boolean;
	/** The length of the first axis of a replicate × shard mesh. */
	replicas?: number;
};

/** The data files of a resharded checkpoint. Side files are the caller's to add. */
export type ReshardedFiles = {
	outputs: Output[];
	components: Partial<Record<Component, ComponentOutcome>>;
	notes: string[];
	warnings: string[];
	/** The bytes of weights that each new rank holds. */
	shares?: number[];
	/** Keys that the format adds to the receipt. */
	details?: Record<string, unknown>;
};
