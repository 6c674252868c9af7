import {volume} from '../../checkpoint/box.js';
import {corrupt} from '../../checkpoint/errors.js';
import {requireShape} from '../../checkpoint/limits.js';
import type {Tensor} from '../../checkpoint/model.js';
import {listSome} from '../../text/format.js';
import {
	type Value, asDict, asList, lookUp,
} from '../../codecs/pickle/values.js';
import {viewOf} from '../../codecs/torch/views.js';
import type {CheckpointBuilder, RankFile} from '../reading/builder.js';
import {tensorOfView} from '../reading/add-files.js';
import type {TensorSet} from '../reading/tensor-set.js';
import {type Parameter, addPiecesOfParameters} from './partitions.js';

export function parametersIn(shapes: Value | undefined, file: string): Parameter[] {
	return [...asDict(shapes) ?? []].map(([key, shape]) => {
		if (typeof key !== 'string') {
			throw corrupt(file, 'has a parameter whose name is not text.');
		}

		return {name: key, shape: requireShape(file, key, asList(shape))};
	});
}

/** Under stage 3 a frozen parameter is cut like any other, but lies in the model files. */
export function addFrozenFragments(frozen: TensorSet, root: Value, file: RankFile, worldSize: number): void {
	for (const parameter of parametersIn(lookUp(root, 'frozen_param_shapes'), file.path)) {
		const view = viewOf(lookUp(root, 'frozen_param_fragments', parameter.name), file.path, parameter.name);
		if (!view) {
			throw corrupt(file.path, `lacks its part of the frozen ${parameter.name}.`, parameter.name);
		}

		addPiecesOfParameters({
			view, rank: file.rank, worldSize, file: file.path,
		}, [parameter], () => frozen.piecesOf({...parameter, dtype: view.dtype}, file.path));
	}
}

// DeepSpeed's own converter makes every buffer F32. That is followed where it loses nothing, so not for integers.
function asBuffer(tensor: Tensor): Tensor {
	const {dtype} = tensor;
	return {...tensor, isBuffer: true, ...(dtype === 'BF16' || dtype === 'F16' ? {dtype: 'F32', storedAs: dtype} : {})};
}

// Older releases list pairs.
const aliasesIn = (shared: Value | undefined): Map<Value, Value> => asDict(shared) ?? new Map(asList(shared)?.map(pair => [asList(pair)?.[0] ?? null, asList(pair)?.[1] ?? null]));

/**
The whole state dict, in the module's order: `joined` (the masters, and stage 3's frozen parameters), tied names, and what only `module` holds.
Under stages 1 and 2 that is the buffers and frozen parameters; the trained ones there are rounded copies.
*/
export function completeWeights(builder: CheckpointBuilder, joined: Tensor[], {root, file, stage}: {root: Value; file: string; stage: number | undefined}): {weights: Tensor[]; untrained: string[]} {
	const weights = new Map<string, Tensor>(joined.map(tensor => [tensor.name, {...tensor, isBuffer: false}]));
	const module = asDict(lookUp(root, 'module')) ?? new Map<Value, Value>();
	const buffers = new Set(asList(lookUp(root, 'buffer_names')));
	const aliases = aliasesIn(lookUp(root, 'shared_params'));
	const absent: string[] = [];
	for (const [key, value] of [...module, ...(stage === 3 ? [] : asDict(lookUp(root, 'frozen_param_fragments')) ?? [])]) {
		const name = typeof key === 'string' ? key : '';
		const view = name === '' || weights.has(name) || aliases.has(key) ? undefined : viewOf(value, file, name);
		if (view && stage === 3 && !buffers.has(key) && volume(view.shape) === 0) {
			absent.push(name);
		} else if (view) {
			weights.set(name, buffers.has(key) ? asBuffer(tensorOfView(builder, name, view)) : {...tensorOfView(builder, name, view), isBuffer: false});
		}
	}

	const untrained = [...weights.keys()].slice(joined.length);
	for (const [alias, owner] of aliases) {
		const tensor = weights.get(owner as string);
		if (tensor && typeof alias === 'string') {
			weights.set(alias, {...tensor, name: alias});
		}
	}

	if (absent.length > 0 && builder.isSound) {
		builder.warnings.push(`The checkpoint holds no values for ${listSome(absent)}. They were probably frozen, and left out of the save.`);
	}

	const order = new Map([...module.keys()].map((name, index) => [name, index]));
	return {weights: [...weights.values()].toSorted((a, b) => (order.get(a.name) ?? order.size) - (order.get(b.name) ?? order.size)), untrained};
}
