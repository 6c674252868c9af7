import {type Box, wholeBox} from '../../checkpoint/box.js';
import {widthOf} from '../../checkpoint/dtypes.js';
import {labelOf} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import type {Value} from '../../codecs/pickle/values.js';
import {writePickle} from '../../codecs/pickle/write.js';
import type {Storage} from '../../codecs/torch/storage.js';
import {type View, isTensor, viewOf} from '../../codecs/torch/views.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {locationOf, tensorOfView} from '../reading/add-files.js';
import {TensorSet, describeHeader} from '../reading/tensor-set.js';
import {
	type Entry, type Leaf, entriesOf,
} from './leaves.js';

/** One rank's part of a tensor whose full shape is `shape`. */
export type Part = {shape: number[]; box: Box; view: View; isReplica: boolean};

/** Says which part of a whole a tensor is, or undefined if it belongs to no whole. `view` is undefined for all but plain tensors. */
export type Placer = (entry: Entry, view: View | undefined, file: RankFile) => Part | undefined;

export const replicatedPart = (view: View, rank: number): Part => ({
	shape: view.shape, box: wholeBox(view.shape), view, isReplica: rank > 0,
});

/** Joins the state dicts that ranks saved separately into one, keeping only the first rank's graph. */
export class RankJoiner {
	root: Value | undefined;
	/** The first thing found that the joined state cannot express. */
	obstacle: string | undefined;
	/** Tensors that make sense only to the rank that saved them. */
	readonly loose: Tensor[] = [];
	private readonly first = new Map<string, Entry & {view?: View; isOpaque?: boolean}>();
	private readonly tensors = new TensorSet();
	private readonly builder: CheckpointBuilder;
	private readonly place: Placer;

	constructor(builder: CheckpointBuilder, place: Placer) {
		this.builder = builder;
		this.place = place;
	}

	add(file: RankFile, root: Value): void {
		this.root ??= root;
		for (const entry of entriesOf(root, file.path)) {
			const name = entry.path.join('.');
			const view = viewOf(entry.value, file.path, name);
			const first = this.first.get(name) ?? {...entry, view};
			this.first.set(name, first);
			const part = isTensor(entry.value) ? this.place(entry, view, file) : undefined;
			if (part) {
				this.tensors.piecesOf({name, dtype: part.view.dtype, shape: part.shape}, file.path).add(part.box, locationOf(part.view), part.isReplica);
			} else if (isTensor(entry.value)) {
				first.isOpaque = true;
				this.obstacle ??= `${name} in ${labelOf(file.path)} is ${view ? describeHeader(view) : 'no plain tensor'}, which is not that rank's part of a parameter`;
				this.loose.push(...(view ? [tensorOfView(this.builder, `${name} of rank ${file.rank}`, view)] : []));
			}

			if (isTensor(entry.value) ? areDifferentScalars(first.view, view) : areDifferentValues(first.value, entry.value)) {
				this.obstacle ??= `${name} in ${labelOf(file.path)} is not what the lower ranks have`;
			}
		}
	}

	finish(): Leaf[] {
		for (const [name, {isOpaque}] of this.first) {
			if (isOpaque) {
				this.tensors.delete(name);
			}
		}

		const tensors = new Map(this.tensors.seal(this.builder).map(tensor => [tensor.name, tensor]));
		return [...this.first].map(([name, {path, value, isOpaque}]) => ({
			path, tensor: tensors.get(name), isOpaque, value: () => value,
		}));
	}
}

// The zip's directory already has a CRC of each, so no scalar needs reading.
function areDifferentScalars(a: View | undefined, b: View | undefined): boolean {
	const isAlone = (view: View | undefined): view is View => view?.shape.length === 0 && view.storage.length === widthOf(view.dtype) && view.storage.crc !== undefined;
	return isAlone(a) && isAlone(b) && a.storage.crc !== b.storage.crc;
}

function areDifferentValues(a: Value, b: Value): boolean {
	const pickled = (value: Value): ReturnType<typeof writePickle> => writePickle(value, {idOf: storage => (storage as Storage).crc ?? 0});
	return a !== b && !pickled(a).equals(pickled(b));
}
