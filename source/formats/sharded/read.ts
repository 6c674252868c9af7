// The `sharded` format, which docs/sharded-format.md specifies.
import {sameNumbers, volume} from '../../core/box.js';
import {corrupt, unlessDamaged} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import type {PieceList} from '../../core/pieces.js';
import {readText, asRecord, readJson} from '../codecs/json.js';
import type {TensorHeader} from '../codecs/safetensors.js';
import * as path from '../../storage/location.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {findOptimizer} from '../nested/optimizer.js';
import {RankJoiner, replicatedShard} from '../nested/rank-joiner.js';
import {
	type TakenFile, requireStatedLength, takeArchive, takeFile, takeSafetensors, wholeRegion,
} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {cleanName, slotOf} from '../reading/names.js';
import {TensorSet, describeHeader, isSameHeader} from '../reading/tensor-set.js';
import {asLoss} from '../reading/scalar.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import type {FileRole} from '../roles.js';
import {
	type ManifestFile, type Manifest, type RowPlacement, boxOfRank, listedFiles, manifestName, readManifest,
} from './manifest.js';
import {layOutSharded} from './write.js';

const rankFile = /^(?:weights_rank\d+\.safetensors|optimizer_rank\d+\.pt)/;

export const sharded: Format = {
	name: 'sharded',
	claims: (names, directory) => names.some(name => rankFile.test(name)) || hasOurManifest(names, directory),
	parts: new RegExp(String.raw`${rankFile.source}|^manifest\.json$`),
	layout: {
		signature: /^(?:weights_rank\d+\.safetensors|optimizer_rank\d+\.pt|manifest\.json)$/,
		files: [],
		indexedFiles: shardedFiles,
		markers: [manifestName],
	},
	ownsFolders: true,
	open,
};

// This searches the text and does not parse it, so that a truncated manifest is still recognised.
function hasOurManifest(names: string[], directory: string): boolean {
	const text = names.includes(manifestName) ? readText(path.join(directory, manifestName)) : '';
	return /"format"\s*:\s*"sharded"/.test(text);
}

function shardedFiles(directory: string, names: string[]): Array<[string, FileRole]> {
	const manifest = asRecord(unlessDamaged(() => readJson(path.join(directory, manifestName))));
	const isListed = manifest['format'] === 'sharded';
	// Until the manifest is written, the usual names stand in for it.
	const listed = (key: string, usual: RegExp): string[] =>
		isListed ? Object.keys(asRecord(manifest[key])) : names.filter(name => usual.test(name));
	const weights = listed('files', /^weights_rank\d+\.safetensors$/);
	const optimizer = listed('optimizer_files', /^optimizer_rank\d+\.pt$/);
	if (weights.length + optimizer.length === 0) {
		return [];
	}

	return [
		...[manifestName, ...weights].map((name): [string, FileRole] => [name, 'weights']),
		...optimizer.map((name): [string, FileRole] => [name, 'optimizer']),
	];
}

/** A tensor as the manifest lists it. */
type ListedTensor = TensorHeader & RowPlacement;

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const manifest = readManifest(directory);
	builder.indexFiles.push(manifest.path);
	const weightFiles = listedFiles(manifest, 'files');
	const optimizerFiles = listedFiles(manifest, 'optimizer_files');
	const present = new Set(builder.present([...weightFiles, ...optimizerFiles], manifest.world_size));
	const weights = readWeights(builder, weightFiles.filter(file => present.has(file)), manifest);

	const joiner = optimizerJoiner(builder, manifest);
	builder.attemptEach(optimizerFiles.filter(file => present.has(file)), file => {
		const taken = takeListedFile(builder, file);
		if (options.optimizer) {
			joiner.add(file, takeArchive(builder, taken));
		} else {
			wholeRegion(builder, taken);
		}
	});

	const optimizer = findOptimizer(joiner.finish(), []);
	const dataFiles = new Set([manifest, ...weightFiles, ...optimizerFiles].map(file => file.path));
	const isData = (name: string): boolean => rankFile.test(name) || dataFiles.has(path.join(directory, name));
	const checkpoint = builder.finish({
		format: 'sharded',
		path: directory,
		step: manifest.step ?? options.stepByName,
		worldSize: manifest.world_size,
		loss: asLoss(manifest.metrics?.loss),
		weights,
		hasOptimizer: optimizerFiles.length > 0,
		optimizer: [...optimizer.slots, ...joiner.rankLocalTensors.map(tensor => slotOf(tensor.name, '', tensor))],
		isData,
		details: {
			weight_bytes: weightFiles.reduce((sum, file) => sum + file.bytes, 0),
			export_family: manifest.export?.family ?? undefined,
			resharded_from: manifest.resharded_from ?? null,
		},
		nameOptimizer() {
			if (joiner.conflict !== undefined) {
				throw unsupportedOptimizer(joiner.conflict);
			}

			return optimizer.name();
		},
		reshard: target => layOutSharded(checkpoint, target, {manifest: manifest.text, optimizer: joiner.root}),
	});
	return checkpoint;
}

function listTensors({tensors}: Manifest): ListedTensor[] {
	return [...tensors].map(([name, {dtype, shape, placement}]) =>
		({name, dtype, shape: shape as number[], isReplicated: placement === 'replicated'}));
}

function takeListedFile(builder: CheckpointBuilder, file: ManifestFile): TakenFile {
	const taken = takeFile(builder, file);
	requireStatedLength(taken, file.bytes, manifestName);
	return taken;
}

type Weights = Map<string, ListedTensor & {pieces: PieceList}>;

function readWeights(builder: CheckpointBuilder, files: ManifestFile[], manifest: Manifest): Tensor[] {
	const tensors = new TensorSet();
	const weights: Weights = new Map(listTensors(manifest).map(listed =>
		[listed.name, {...listed, pieces: tensors.piecesOf(listed, manifest.path)}]));
	builder.attemptEach(files, file => {
		addWeightsFile(builder, file, weights, manifest.world_size);
	});
	return tensors.finish(builder).map(tensor => ({...tensor, isBuffer: weights.get(tensor.name)!.isReplicated}));
}

function addWeightsFile(builder: CheckpointBuilder, file: ManifestFile, weights: Weights, worldSize: number): void {
	const {tensors} = takeSafetensors(builder, takeListedFile(builder, file));
	for (const stored of tensors) {
		const mismatch = (expectation: string): Error => corrupt(
			file.path,
			`has ${stored.name} as ${describeHeader(stored)}, but ${manifestName} ${expectation}.`,
			stored.name,
		);
		const listed = weights.get(stored.name);
		if (!listed) {
			throw mismatch('does not list it');
		}

		const box = boxOfRank(listed, file.rank, worldSize);
		const expected = {dtype: listed.dtype, shape: box.size};
		if (!isSameHeader(stored, expected)) {
			throw mismatch(`calls for ${describeHeader(expected)}`);
		}

		listed.pieces.add(box, stored.location, listed.isReplicated && file.rank > 0);
	}

	if (tensors.length === weights.size) {
		return;
	}

	// A rank may leave out a tensor only if it has none of its rows.
	const names = new Set(tensors.map(({name}) => name));
	for (const listed of weights.values()) {
		if (!names.has(listed.name) && volume(boxOfRank(listed, file.rank, worldSize).size) > 0) {
			throw corrupt(file.path, `lacks ${listed.name}, which ${manifestName} lists.`, listed.name);
		}
	}
}

/** A slot is a scalar that every rank holds, or is cut like its parameter. */
function optimizerJoiner(builder: CheckpointBuilder, manifest: Manifest): RankJoiner {
	const parameters = new Map(listTensors(manifest).map(listed => [cleanName(listed.name), listed]));
	return new RankJoiner(builder, ({path: [section, name]}, view, {rank}) => {
		if (view?.shape.length === 0) {
			return replicatedShard(view, rank);
		}

		const parameter = section === 'state' ? parameters.get(cleanName(String(name))) : undefined;
		if (!parameter || !view) {
			return undefined;
		}

		const box = boxOfRank(parameter, rank, manifest.world_size);
		const isReplica = parameter.isReplicated && rank > 0;
		return sameNumbers(view.shape, box.size) ? {shape: parameter.shape, box, view, isReplica} : undefined;
	});
}
