import {
	type Box, sameNumbers, share, volume, wholeBox,
} from '../../checkpoint/box.js';
import {corrupt} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {readText} from '../../codecs/json.js';
import {type TensorHeader, requireLength} from '../../codecs/safetensors.js';
import {refuseLfsPointer} from '../../codecs/signatures.js';
import {withByteSource} from '../../storage/byte-source.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import {findOptimizer} from '../nested/optimizer.js';
import {RankJoiner, replicatedShard} from '../nested/rank-joiner.js';
import {stepFromDirectory} from '../step.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {cleanName, slotOf} from '../reading/names.js';
import {takeSideFiles} from '../reading/side-files.js';
import {
	type TakenFile, takeArchive, takeFile, takeSafetensors, wholeRegion,
} from '../reading/add-files.js';
import {TensorSet, describeHeader, isSameHeader} from '../reading/tensor-set.js';
import {asLoss} from '../reading/trainer-state.js';
import {
	type ListedFile, type Manifest, listedFiles, manifestName, readManifest,
} from './manifest.js';
import {layOutSharded} from './write.js';

const rankFile = /^(?:weights_rank\d+\.safetensors|optimizer_rank\d+\.pt)/;

export const sharded: Format = {
	name: 'sharded',
	claims: (names, directory) => names.some(name => rankFile.test(name))
		|| (names.includes(manifestName) && /"format"\s*:\s*"sharded"/.test(readText(`${directory}/${manifestName}`))),
	parts: new RegExp(String.raw`${rankFile.source}|^manifest\.json$`),
	open,
};

type Expected = TensorHeader & {isReplicated: boolean};

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const manifest = readManifest(directory);
	const weightFiles = listedFiles(manifest, 'files');
	const optimizerFiles = listedFiles(manifest, 'optimizer_files');
	const expected = new Map([...manifest.tensors].map(([name, {dtype, shape, placement}]) => [name, {
		name, dtype, shape: shape as number[], isReplicated: placement === 'replicated',
	}]));
	const present = new Set(builder.present([...weightFiles, ...optimizerFiles], manifest.world_size));
	const weights = readWeights(builder, weightFiles.filter(file => present.has(file)), expected, manifest);

	const joiner = optimizerJoiner(builder, expected, manifest.world_size);
	for (const file of optimizerFiles.filter(file => present.has(file))) {
		builder.attempt(() => {
			const taken = takeListed(builder, file);
			if (options.optimizer) {
				joiner.add(file, takeArchive(builder, taken));
			} else {
				wholeRegion(builder, taken);
			}
		}, file.rank);
	}

	const optimizer = findOptimizer(joiner.finish(), []);
	const data = new Set([manifest.path, ...[...weightFiles, ...optimizerFiles].map(file => file.path)]);
	const checkpoint = builder.finish({
		format: 'sharded',
		path: directory,
		step: manifest.step ?? stepFromDirectory(directory),
		worldSize: manifest.world_size,
		loss: asLoss(manifest.metrics?.loss),
		weights,
		hasOptimizer: optimizerFiles.length > 0,
		optimizer: [...optimizer.slots, ...joiner.rankLocalTensors.map(tensor => slotOf(tensor.name, '', tensor))],
		sideFiles: takeSideFiles(builder, directory, {isDeep: true, isData: name => rankFile.test(name) || data.has(`${directory}/${name}`)}),
		details: {
			weight_bytes: weightFiles.reduce((sum, file) => sum + file.bytes, 0), export_family: manifest.export?.family ?? undefined, resharded_from: manifest.resharded_from ?? null,
		},
		nameOptimizer() {
			if (joiner.conflict !== undefined) {
				throw unsupportedOptimizer(joiner.conflict);
			}

			return optimizer.name();
		},
		reshard: request => layOutSharded(checkpoint, request, {manifest: manifest.text, optimizer: joiner.root}),
	});
	return checkpoint;
}

function takeListed(builder: CheckpointBuilder, file: ListedFile): TakenFile {
	const taken = takeFile(builder, file);
	if (taken.size !== file.bytes) {
		withByteSource(taken, refuseLfsPointer);
		requireLength(taken, file.bytes, manifestName);
	}

	return taken;
}

const boxOf = ({shape, isReplicated}: Expected, rank: number, worldSize: number): Box => isReplicated ? wholeBox(shape) : share(wholeBox(shape), 0, rank, worldSize);

function readWeights(builder: CheckpointBuilder, files: ListedFile[], expected: Map<string, Expected>, manifest: Manifest): Tensor[] {
	const tensors = new TensorSet();
	const lists = new Map([...expected].map(([name, header]) => [name, tensors.piecesOf(header, manifest.path)]));
	for (const file of files) {
		builder.attempt(() => {
			const found = takeSafetensors(builder, takeListed(builder, file)).tensors;
			for (const stored of found) {
				const whole = expected.get(stored.name);
				const box = whole && boxOf(whole, file.rank, manifest.world_size);
				if (!box || !isSameHeader(stored, {dtype: whole.dtype, shape: box.size})) {
					const wanted = box ? `calls for ${describeHeader({dtype: whole.dtype, shape: box.size})}` : 'does not list it';
					throw corrupt(file.path, `has ${stored.name} as ${describeHeader(stored)}, but ${manifestName} ${wanted}.`, stored.name);
				}

				lists.get(stored.name)!.add(box, stored.location, whole.isReplicated && file.rank > 0);
			}

			const names = found.length < expected.size && new Set(found.map(({name}) => name));
			const lacking = names && [...expected.values()].find(whole => !names.has(whole.name) && volume(boxOf(whole, file.rank, manifest.world_size).size) > 0);
			if (lacking) {
				throw corrupt(file.path, `lacks ${lacking.name}, which ${manifestName} lists.`, lacking.name);
			}
		}, file.rank);
	}

	return tensors.finish(builder).map(tensor => ({...tensor, isBuffer: expected.get(tensor.name)!.isReplicated}));
}

function optimizerJoiner(builder: CheckpointBuilder, expected: Map<string, Expected>, worldSize: number): RankJoiner {
	const parameters = new Map([...expected].map(([name, whole]) => [cleanName(name), whole]));
	return new RankJoiner(builder, ({path: [section, name]}, view, {rank}) => {
		if (view?.shape.length === 0) {
			return replicatedShard(view, rank);
		}

		const whole = section === 'state' ? parameters.get(cleanName(String(name))) : undefined;
		const box = whole && boxOf(whole, rank, worldSize);
		return box && view && sameNumbers(view.shape, box.size)
			? {
				shape: whole.shape, box, view, isReplica: whole.isReplicated && rank > 0,
			}
			: undefined;
	});
}
