// Checks the files of a save that its format's reader did not open, but that the trainer will.
import type {Buffer} from 'node:buffer';
import {DamageError, FileError, LimitError, UserError, incomplete} from '../core/errors.js';
import type {Tensor} from '../core/checkpoint.js';
import {readJson} from '../formats/codecs/json.js';
import {op} from '../formats/codecs/pickle/opcodes.js';
import {isCutSignature, isLegacyTorch, isZip} from '../formats/codecs/signatures.js';
import {readHead, withByteSource} from '../storage/byte-source.js';
import {isFile} from '../storage/files.js';
import {basename, dirname} from '../storage/location.js';
import {isDcpFile} from '../formats/dcp/files.js';
import {dcp} from '../formats/dcp/read.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {indexName} from '../formats/hf/files.js';
import {readWeightSet} from '../formats/hf/read-weights.js';
import {takeContainer, takeFile} from '../formats/reading/add-files.js';
import {CheckpointBuilder, type ReadFiles} from '../formats/reading/builder.js';
import {type Inventory, type InventoryFile, isTrainingState} from './inventory.js';
import {trainerState} from './trainers/transformers.js';

/** What was read of a save besides its main model. */
export type PartContents = Pick<OpenCheckpoint, 'fileTable' | 'problems' | 'suspicions'> & {
	optimizerTensors: Tensor[];
	otherTensors: Tensor[];
};

/** The weights of a second model count as other tensors, since a verdict's figures are about the main one. */
export function partContentsOf(checkpoint: OpenCheckpoint): PartContents {
	const {fileTable, problems, suspicions, weights, optimizer, otherTensors} = checkpoint;
	const optimizerTensors = optimizer.map(({tensor}) => tensor);
	return {fileTable, problems, suspicions, optimizerTensors, otherTensors: [...weights, ...otherTensors]};
}

/** The files that a reader has opened, or has found fault with. */
function pathsOf({fileTable, indexFiles, problems}: ReadFiles): string[] {
	return [...fileTable.files.map(({path}) => path), ...indexFiles, ...problems.flatMap(({file}) => file ?? [])];
}

export type RemainingFiles = {contents: PartContents[]; unchecked: InventoryFile[]};

/** Without `findsTensors`, a torch.save file is checked only as a zip, and its pickle is not parsed. */
export function readRemainingFiles(
	{files, trainer}: Inventory,
	opened: OpenCheckpoint[],
	findsTensors: boolean,
): RemainingFiles {
	const builder = new CheckpointBuilder();
	const known = files.filter(({role}) => role !== 'stranger' && role !== 'carried');
	const readBefore = new Set(opened.flatMap(checkpoint => pathsOf(checkpoint)));

	// A folder may hold a DCP checkpoint of its own, such as the optimizer of verl's Megatron back end.
	const foldersRead = dcpFoldersOf([...readBefore]);
	const folders = [...dcpFoldersOf(known.map(({path}) => path))].filter(folder => !foldersRead.has(folder));
	const openFolder = (folder: string) => attempt(builder, () => dcp.open(folder, {optimizer: findsTensors}));
	const checkpoints = folders.flatMap(folder => openFolder(folder) ?? []);

	const checked = new Set([...readBefore, ...checkpoints.flatMap(checkpoint => pathsOf(checkpoint))]);
	const options = {findsTensors, isStrict: trainer.isConvention !== true};
	const tensors = {optimizer: [] as Tensor[][], other: [] as Tensor[][]};
	// Reading an index reads its shards, so the indexes go first.
	for (const isIndex of [true, false]) {
		const batch = known.filter(({name, path}) => indexName.test(name) === isIndex && !checked.has(path));
		for (const file of batch.filter(({path}) => !isDcpFile(basename(path)))) {
			const found = attempt(builder, () => readFile(builder, file, options));
			if (found) {
				checked.add(file.path);
				tensors[file.role === 'optimizer' ? 'optimizer' : 'other'].push(found);
			}
		}

		for (const path of pathsOf(builder)) {
			checked.add(path);
		}
	}

	const {fileTable, problems, suspicions} = builder;
	const [optimizerTensors, otherTensors] = [tensors.optimizer.flat(), tensors.other.flat()];
	const loose = {fileTable, problems, suspicions, optimizerTensors, otherTensors};
	return {
		contents: [...checkpoints.map(checkpoint => partContentsOf(checkpoint)), loose],
		unchecked: files.filter(({path}) => !checked.has(path)),
	};
}

function dcpFoldersOf(paths: string[]): Set<string> {
	return new Set(paths.filter(path => isDcpFile(basename(path))).map(path => dirname(path)));
}

/** Records any damage. Undefined after that, and also for a kind of file that ckptop refuses to read. */
function attempt<Result>(builder: CheckpointBuilder, read: () => Result): Result | undefined {
	try {
		return builder.attempt(read);
	} catch (error) {
		if (error instanceof UserError && !(error instanceof FileError)) {
			return undefined;
		}

		throw error;
	}
}

type ReadOptions = {
	findsTensors: boolean;
	/** Set where the trainer's code is known, and with it the format that each of its files must have. */
	isStrict: boolean;
};

const torchExtension = /\.(?:pt|pth|bin|pkl|ckpt|opt|optim|optimizer)(?:\.tar)?$/;

/** Returns the tensors to scan, or undefined if nothing about the file can be checked. It throws on damage. */
function readFile(builder: CheckpointBuilder, file: InventoryFile, options: ReadOptions): Tensor[] | undefined {
	const {name, path, role} = file;
	if (indexName.test(name) && role !== 'tokenizer') {
		// Saving a model as one file leaves the index of an earlier save, which nothing reads.
		return isFile(path.replace(indexName, '')) ? [] : readTensors(builder, path);
	}

	if (name.endsWith('.safetensors')) {
		return readTensors(builder, path);
	}

	if (name.endsWith('.json')) {
		checkJson(file, options);
		return [];
	}

	// Half of a YAML file often parses. But a dumper ends every line, and only a short file may be somebody's own.
	if (name.endsWith('.yaml') && role === 'trainer-state' && file.size > 1024 && endingOf(file).at(-1) !== 0x0A) {
		throw incomplete(path, 'ends in the middle of a line. It was cut short.');
	}

	if (torchExtension.test(name) && role !== 'tokenizer') {
		return readTorchFile(builder, file, options);
	}

	// Text, such as a tracker or a vocabulary, has no structure to check. Neither has raw data, but that needs saying.
	return role === 'weights' || role === 'optimizer' ? undefined : [];
}

function readTensors(builder: CheckpointBuilder, path: string): Tensor[] {
	return readWeightSet(builder, path).flatMap(leaf => leaf.tensor ?? leaf.innerTensors ?? []);
}

function readTorchFile(builder: CheckpointBuilder, file: InventoryFile, options: ReadOptions): Tensor[] | undefined {
	const {path, role} = file;
	const head = readHead(file, 64);
	const isTorch = isZip(head) || isLegacyTorch(head) || isCutSignature(head);
	const holdsTensors = role === 'weights' || role === 'optimizer' || role === 'module';
	if (!isTorch && head[0] === op.PROTO) {
		// This is the work of pickle.dump, which adds no checksum.
		if (endingOf(file).at(-1) !== op.STOP) {
			throw incomplete(path, 'ends in the middle of its pickle. It was cut short.');
		}

		return [];
	}

	if (!isTorch && !holdsTensors && !options.isStrict) {
		return undefined;
	}

	if (holdsTensors && options.findsTensors) {
		return readTensors(builder, path);
	}

	takeContainer(builder, takeFile(builder, {path}));
	return [];
}

function checkJson(file: InventoryFile, {isStrict}: ReadOptions): void {
	const {name, path, role} = file;
	// Parsing a large vocabulary would take more memory than all the rest of a verification.
	if (role === 'tokenizer' && !/[}\]]\s*$/.test(endingOf(file).toString())) {
		throw incomplete(path, 'ends in the middle of its JSON. It was cut short.');
	}

	// Opening the checkpoint has parsed the Trainer's state, for the step.
	if (role === 'tokenizer' || name === trainerState) {
		return;
	}

	try {
		readJson(path);
	} catch (error) {
		// A config that somebody has mistyped matters only if a trainer is going to parse it.
		const isMistyped = error instanceof DamageError && error.problem.status === 'corrupt';
		if (!isMistyped || error instanceof LimitError || isStrict || isTrainingState(role)) {
			throw error;
		}
	}
}

function endingOf({path, size}: InventoryFile): Buffer {
	const length = Math.min(size, 64);
	return withByteSource({path, size}, source => source.read(size - length, length));
}
