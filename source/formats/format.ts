// What a format provides: the names of its files, a reader, and sometimes a way to reshard them.
import type {AllowableCode} from '../core/allow.js';
import type {Problem} from '../core/errors.js';
import type {Checkpoint, FormatName, Tensor} from '../core/checkpoint.js';
import type {Output, Segment} from '../engine/plan.js';
import type {Dict, Value} from './codecs/pickle/values.js';
import type {FileRole, FileRule} from './roles.js';

export type OpenOptions = {
	/** Which weights to read where there are several sets, such as a model and its EMA copy. */
	key?: string;
	/** Which version of a forge repository to read. */
	manifest?: string;
	/** The name of the file that the user pointed at, where that file stands for the directory around it. */
	part?: string;
	/** Whether to find the optimizer's tensors too. Without it, some formats only check the optimizer's files. */
	optimizer?: boolean;
	/** The step that the save's name gives. A step that is recorded in the data overrides it. */
	stepByName?: number;
	/** A number in its name that may count steps or epochs, as in `ckpt_200.pt`. */
	numberInName?: number;
	/** The file in a directory that holds the weights, where the trainer has a name of its own for it. */
	entry?: string;
	/** For a save that is a file, the names of the others of that save. Giving them spares listing the run. */
	companions?: string[];
	/** Reads a pickled `nn.Module` as its state dict, for a trainer that is known to save whole modules. */
	unpacksModules?: boolean;
};

export type Format = {
	name: FormatName;
	/** Whether a directory with these entries is a checkpoint of this format, even a half-written one. */
	claims: (names: string[], directory: string, isNamedAsSave: boolean) => boolean;
	/** Names of files that are only part of a checkpoint, such as one rank's. Opening one opens its directory. */
	parts?: RegExp;
	layout?: FormatLayout;
	/** Set if `key` can pick among several sets of weights. */
	hasKeys?: boolean;
	/** Set if `manifest` can pick among several versions. */
	hasVersions?: boolean;
	/** Set if every folder beside the data belongs to the checkpoint. Otherwise one may hold logs or other saves. */
	ownsFolders?: boolean;
	open: (path: string, options: OpenOptions) => OpenCheckpoint;
};

/** The files in a directory that hold a format's tensors, or its index of them. */
export type FormatLayout = {
	/** Matches a file that shows the format is there. Its other files have names that anyone might use. */
	signature: RegExp;
	files: FileRule[];
	/** Roles by relative name, for a format that has folders. */
	nestedFiles?: FileRule[];
	/** Finds the files that are known by an index, and not by their names. */
	indexedFiles?: (directory: string, names: string[]) => Array<[name: string, role: FileRole]>;
	/** Files without which no reader takes the directory for a checkpoint. */
	markers?: string[];
};

/** A part of the training state. */
export type Component = 'weights' | 'optimizer' | 'scheduler' | 'rng' | 'dataloader';

/**
What becomes of a component. `copied` means unchanged, although some of it belongs to the old ranks. `at-risk` means
exact only if a setting of the job is changed, and otherwise wrong.
*/
export type ComponentOutcome = 'exact' | 'copied' | 'at-risk' | 'reset' | 'dropped';

/** Something that the trainer gets wrong, without an error, as it loads sound files. */
export type LoadFault = {code: AllowableCode; message: string; components: ReshardedFiles['components']};

/** A checkpoint, and the operations on it that depend on its format. */
export type OpenCheckpoint = Checkpoint & {
	/** Whether an entry, by its relative name, is the checkpoint's own data. Absent if it has no side files. */
	isData?: (name: string) => boolean;
	/** The directory that holds all of its files, if `path` does not. Nothing may be written there. */
	root?: string;
	/** Tensors that are neither weights nor optimizer state, such as an EMA copy. Only verify reads them. */
	otherTensors: Tensor[];
	/** Views of the scales inside quantised weights, which must be finite. Only verify reads them. */
	scales?: Tensor[];
	/** The format's own files that hold no data and so are not in the file table, such as indexes and manifests. */
	indexFiles: string[];
	/** Faults that a wrong checksum would explain better, so that verify counts them only if it finds none. */
	suspicions: Problem[];
	/** For a model directory, the weights file or index that was read, relative to `path`. */
	weightsFile?: string;
	/** Components that are saved in the same files as the tensors, and that converting to another format loses. */
	embedded?: Component[];
	/** Who gave the tensors names of its own, which no mapping takes to those of transformers. */
	ownNamesOf?: string;
	/** Set if a loop's files for each rank show how many there must be, by DTensors or a recorded `world_size`. */
	provesWorldSize?: boolean;
	/** Set if the full shapes are inferred from the parts, so that a missing last rank looks like a smaller model. */
	hasInferredShapes?: boolean;
	/** The values of a nested state dict that lie outside its weights and optimizer. */
	values?: () => Leaf[];
	/** Those of `values` that are numbers or one-element tensors, by dotted path. */
	scalars?: () => Map<string, number>;
	/** For a nested state dict: the keys under which each weight was saved, by its name. */
	storedPaths?: () => Map<string, Key[]>;
	/** DCP's pickled entries, by key. */
	objects?: Map<string, PickledObject>;
	/** Needs `OpenOptions.optimizer`. It throws if the state cannot be matched with the parameters' names. */
	nameOptimizer?: () => NamedOptimizer;
	/** The metadata for a single safetensors file that `to-safetensors` makes from it. */
	fileMetadata?: () => Record<string, string>;
	loadFaults?: () => LoadFault[];
	/** Plans the same checkpoint in the same format, for another number of ranks. */
	reshard?: (target: ReshardTarget) => ReshardedFiles;
};

/** What a reader has found out about a checkpoint. The builder fills in the rest. */
export type CheckpointContents = Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint>;

export type Key = string | number;

/** One value of a nested state dict, whichever format stores it. */
export type Leaf = {
	/** The keys and list indices that lead to it. */
	path: Key[];
	tensor?: Tensor;
	/** Set for a tensor that cannot be converted, such as a sparse or quantised one. `tensor` is then undefined. */
	isUnsupported?: boolean;
	/** The dense tensors inside a value that is not itself one, such as a pickled module or a sparse tensor. */
	innerTensors?: Tensor[];
	/** The value as it would be pickled. Calling this may read a file. */
	value: () => Value;
};

export type PickledObject = {
	value: () => Value;
	/** The torch archive that holds the value, byte for byte. */
	segment: () => Segment;
};

/** One slot of a parameter's optimizer state: a whole tensor such as `exp_avg`, or a value that every rank holds. */
export type SlotValue = Pick<Leaf, 'tensor' | 'value'>;

/** By parameter name, and then by slot. */
export type OptimizerState = Map<string, Map<string, SlotValue>>;

/** An optimizer's state dict with parameter names in place of numbers. */
export type NamedOptimizer = {
	state: OptimizerState;
	/** The param groups. Each one's `params` lists names. */
	groups: Dict[];
	/** What the user should know about how the names were found. */
	notes: string[];
};

export type ReshardTarget = {
	worldSize: number | undefined;
	dropOptimizer: boolean;
	/** The length of the first axis of a replicate × shard mesh. */
	replicas?: number;
};

/** Some or all of the files of a resharded checkpoint, and what the receipt says about them. */
export type ReshardedFiles = {
	outputs: Output[];
	components: Partial<Record<Component, ComponentOutcome>>;
	notes: string[];
	warnings: string[];
	loadFaults?: LoadFault[];
	/** The bytes of weights that each new rank holds. */
	shares?: number[];
	/** The `fsdp_size` with which verl builds the new mesh, if the old one had replicas. */
	fsdpSize?: number;
	/** Keys that the format adds to the receipt. */
	details?: {mesh?: number[]; num_workers?: number};
};
