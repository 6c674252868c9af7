// Reads `*_model_states.pt`, which names the parameters, and holds the weights that the optimizer does not.
import {volume} from '../../core/box.js';
import {corrupt} from '../../core/errors.js';
import {requireShape} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type Value, asDict, asList, dictFromPairs, lookUp} from '../codecs/pickle/values.js';
import {viewOf} from '../codecs/torch/views.js';
import {listSome} from '../../core/text.js';
import {takeArchive, takeFile, tensorOfView} from '../reading/add-files.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {TensorSet} from '../reading/tensor-set.js';
import {type Tag, hasModelFilePerRank} from './files.js';
import {type Parameter, addPartition, fitsLayout, layOutPieces} from './partitions.js';

function parametersIn(shapes: Value | undefined, file: string): Parameter[] {
	return [...asDict(shapes) ?? []].map(([name, shape]) => {
		if (typeof name !== 'string') {
			throw corrupt(file, 'has a parameter whose name is not text.');
		}

		return {name, shape: requireShape(file, name, asList(shape))};
	});
}

/** The trained parameters of each flat group, in the order in which they lie. Undefined for a save without ZeRO. */
export function readFlatGroups({model, modelFile}: Tag): Parameter[][] | undefined {
	return asList(lookUp(model, 'param_shapes'))?.map(shapes => parametersIn(shapes, modelFile.path));
}

/** Stage 3 cuts a frozen parameter like any other, but saves the pieces in each rank's model file. */
export function joinFrozenParameters(
	builder: CheckpointBuilder,
	tag: Tag,
	files: RankFile[],
	worldSize: number,
): Tensor[] {
	const frozen = new TensorSet();
	builder.attemptEach(files, file => {
		const model = file.path === tag.modelFile.path ? tag.model : takeArchive(builder, takeFile(builder, file));
		for (const parameter of parametersIn(lookUp(model, 'frozen_param_shapes'), file.path)) {
			const {name} = parameter;
			const view = viewOf(lookUp(model, 'frozen_param_fragments', name), file.path, name);
			const layout = layOutPieces([parameter], file.rank, worldSize);
			if (!view || !fitsLayout(view, layout)) {
				throw corrupt(file.path, `lacks its part of the frozen ${name}.`, name);
			}

			addPartition(view, layout, () => frozen.piecesOf({...parameter, dtype: view.dtype}, file.path));
		}
	});
	return frozen.finish(builder);
}

/**
The whole state dict, in the module's order. To the `joined` parameters, this adds the second names of tied ones, the
buffers, and the frozen parameters of stages 1 and 2. The module's own trained parameters are only rounded copies.
*/
export function completeWeights(builder: CheckpointBuilder, tag: Tag, joined: Tensor[]): Tensor[] {
	const weights = new Map<string, Tensor>(joined.map(tensor => [tensor.name, {...tensor, isBuffer: false}]));
	const ties = tiedNames(tag);
	for (const tensor of readUnpartitioned(builder, tag, name => weights.has(name) || ties.has(name))) {
		weights.set(tensor.name, tensor);
	}

	for (const [alias, owner] of ties) {
		const tensor = weights.get(owner as string);
		if (tensor && typeof alias === 'string') {
			weights.set(alias, {...tensor, name: alias});
		}
	}

	const order = new Map([...asDict(lookUp(tag.model, 'module'))?.keys() ?? []].map((name, index) => [name, index]));
	const placeOf = ({name}: Tensor): number => order.get(name) ?? order.size;
	return [...weights.values()].toSorted((a, b) => placeOf(a) - placeOf(b));
}

/** From a tied parameter's second name to the one that it is saved under. Older releases list pairs. */
export function tiedNames({model}: Tag): Map<Value, Value> {
	const shared = lookUp(model, 'shared_params');
	return asDict(shared) ?? dictFromPairs(shared);
}

function readUnpartitioned(builder: CheckpointBuilder, tag: Tag, isKnown: (name: string) => boolean): Tensor[] {
	const {model, modelFile} = tag;
	const isStage3 = hasModelFilePerRank(tag);
	const buffers = new Set(asList(lookUp(model, 'buffer_names')));
	const frozen = isStage3 ? undefined : asDict(lookUp(model, 'frozen_param_fragments'));
	const tensors: Tensor[] = [];
	const placeholders: string[] = [];
	for (const [name, value] of new Map([...frozen ?? [], ...asDict(lookUp(model, 'module')) ?? []])) {
		const view = typeof name === 'string' && !isKnown(name) ? viewOf(value, modelFile.path, name) : undefined;
		if (!view) {
			continue;
		}

		const tensor = tensorOfView(builder, name as string, view);
		if (buffers.has(name)) {
			tensors.push(asBuffer(tensor));
		} else if (isStage3 && volume(view.shape) === 0) {
			placeholders.push(tensor.name);
		} else {
			tensors.push({...tensor, isBuffer: false});
		}
	}

	if (placeholders.length > 0 && builder.isSound) {
		const cause = 'They were probably frozen, and left out of the save.';
		builder.warnings.push(`The checkpoint holds no values for ${listSome(placeholders)}. ${cause}`);
	}

	return tensors;
}

// Zero_to_fp32.py casts every buffer to F32. This does so only for half precision, where nothing is lost.
function asBuffer(tensor: Tensor): Tensor {
	const {dtype} = tensor;
	const isHalf = dtype === 'BF16' || dtype === 'F16';
	return isHalf ? {...tensor, isBuffer: true, dtype: 'F32', storedAs: dtype} : {...tensor, isBuffer: true};
}
