import type {Buffer} from 'node:buffer';
import {type Box, wholeBox} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {labelOf} from '../../core/errors.js';
import type {Tensor} from '../../core/checkpoint.js';
import {getOrInsert} from '../../core/collections.js';
import type {Value} from '../codecs/pickle/values.js';
import {writePickle} from '../codecs/pickle/write.js';
import type {Storage} from '../codecs/torch/storage.js';
import {type StorageView, isTensor, viewOf} from '../codecs/torch/views.js';
import type {Leaf} from '../format.js';
import {locationOf, tensorOfView} from '../reading/add-files.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {TensorSet, describeHeader, type GapStatus} from '../reading/tensor-set.js';
import {type StateEntry, entriesOf} from './leaves.js';

/** One rank's shard of a tensor whose full shape is `shape`. */
export type Shard = {shape: number[]; box: Box; view: StorageView; isReplica: boolean};

/** Says which shard of a full tensor an entry is, or undefined if it is none. Only a dense tensor has a `view`. */
export type ShardLocator = (entry: StateEntry, view: StorageView | undefined, file: RankFile) => Shard | undefined;

/** A tensor that every rank holds in full. */
export function replicatedShard(view: StorageView, rank: number): Shard {
	return {shape: view.shape, box: wholeBox(view.shape), view, isReplica: rank > 0};
}

type FirstSeen = StateEntry & {view?: StorageView; isUnsupported?: boolean};

/** Joins the state dicts that the ranks saved separately into one. To save memory, only the first rank's is kept. */
export class RankJoiner {
	/** The first rank's state dict. */
	root: Value | undefined;
	/** The first reason found why one joined state dict cannot stand for those of all ranks. */
	conflict: string | undefined;
	/** Tensors that are not shards of a full tensor, and so mean something only to the rank that saved them. */
	readonly rankLocalTensors: Tensor[] = [];
	private readonly firstSeen = new Map<string, FirstSeen>();
	private readonly tensors = new TensorSet();
	private readonly builder: CheckpointBuilder;
	private readonly locateShard: ShardLocator;

	constructor(builder: CheckpointBuilder, locateShard: ShardLocator) {
		this.builder = builder;
		this.locateShard = locateShard;
	}

	add(file: RankFile, root: Value): void {
		this.root ??= root;
		for (const entry of entriesOf(root, file.path)) {
			const name = entry.path.join('.');
			const view = viewOf(entry.value, file.path, name);
			const first = getOrInsert(this.firstSeen, name, () => ({...entry, view}));
			if (isTensor(entry.value)) {
				this.addTensor(file, entry, view);
			}

			const differs = isTensor(entry.value)
				? areDifferentScalars(first.view, view)
				: areDifferentValues(first.value, entry.value);
			if (differs) {
				this.conflict ??= `${name} in ${labelOf(file.path)} is not what the lower ranks have`;
			}
		}
	}

	finish(gapStatus?: GapStatus): Leaf[] {
		for (const [name, {isUnsupported}] of this.firstSeen) {
			if (isUnsupported) {
				this.tensors.delete(name);
			}
		}

		const tensors = new Map(this.tensors.finish(this.builder, gapStatus).map(tensor => [tensor.name, tensor]));
		return [...this.firstSeen].map(([name, {path, value, isUnsupported}]) => ({
			path,
			tensor: tensors.get(name),
			isUnsupported,
			value: () => value,
		}));
	}

	private addTensor(file: RankFile, entry: StateEntry, view: StorageView | undefined): void {
		const name = entry.path.join('.');
		const shard = this.locateShard(entry, view, file);
		if (shard) {
			const pieces = this.tensors.piecesOf({name, dtype: shard.view.dtype, shape: shard.shape}, file.path);
			pieces.add(shard.box, locationOf(shard.view), shard.isReplica);
			return;
		}

		this.firstSeen.get(name)!.isUnsupported = true;
		const found = view ? describeHeader(view) : 'no plain tensor';
		this.conflict ??= `${name} in ${labelOf(file.path)} is ${found}, which is not that rank's part of a parameter`;
		if (view) {
			this.rankLocalTensors.push(tensorOfView(this.builder, `${name} of rank ${file.rank}`, view));
		}
	}
}

/** The CRC of a scalar that has a storage to itself. The zip's directory gives it, so the scalar need not be read. */
function crcOfScalar(view: StorageView | undefined): number | undefined {
	return view?.shape.length === 0 && view.storage.length === widthOf(view.dtype) ? view.storage.crc : undefined;
}

function areDifferentScalars(a: StorageView | undefined, b: StorageView | undefined): boolean {
	const [left, right] = [crcOfScalar(a), crcOfScalar(b)];
	return left !== undefined && right !== undefined && left !== right;
}

const pickled = (value: Value): Buffer => writePickle(value, {idOf: storage => (storage as Storage).crc ?? 0});

const areDifferentValues = (a: Value, b: Value): boolean => a !== b && !pickled(a).equals(pickled(b));
