// What an average and a merge share: both make each tensor from the tensors of that name in several models.
import {sameNumbers} from '../../core/box.js';
import {type FloatDtype, isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import type {Output} from '../../engine/plan.js';
import {describeHeader} from '../../formats/reading/tensor-set.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {statesDtype, withDtype} from '../config.js';
import type {SavedModel} from '../model.js';
import {commonestFloat, findUncast, isQuantisedWeight, unrounded, widestFloat} from '../precision.js';
import {safetensorsFile} from './conversion.js';

/** Without one, each tensor gets the widest that it has in any input. `same` is the first input's. */
export type ResultDtype = FloatDtype | 'same' | undefined;

/** Makes one tensor of `dtype` from a float tensor of each input. */
export type Combine = (tensors: Expression[], dtype: FloatDtype) => Expression;

type Combination = {dtype: ResultDtype; combine: Combine; uncast?: Set<string>};

/** The tensors of one input, and where they came from. */
type Term = {path: string; tensors: Expression[]; isMergedLora?: boolean};

// Such as `2_Dense/model.safetensors` of sentence-transformers, or a reward model's head.
const moduleWeightsName = /\/(?:model\.safetensors|pytorch_model\.bin)$|^value_head\.(?:safetensors|bin)$/;

/** The models' own tensors, and the names of those that stay in float32. */
export function combineModels(
	models: SavedModel[],
	paths: string[],
	{dtype, combine}: Combination,
): {tensors: Expression[]; uncast: string[]} {
	const terms = models.map(({tensors, details}, index) =>
		({path: paths[index]!, tensors, isMergedLora: details.lora?.merged_into !== undefined}));
	const uncast = new Set(models.flatMap(model => dtype && dtype !== 'same' ? [...findUncast(model, dtype)] : []));
	return {tensors: combineTensors(terms, {dtype, combine, uncast}), uncast: [...uncast]};
}

/** The weights in files beside a model's own were trained with it, so they are combined too. */
export function combineModules(models: SavedModel[], combination: Combination): Output[] {
	const outputNameOf = (name: string): string => name.replace(/(?:pytorch_(?=model))?(\w+?)\.bin$/, '$1.safetensors');
	const modules = models.map(({files}) => new Map(files
		.filter(({name}) => moduleWeightsName.test(name))
		.flatMap(file => 'path' in file ? [[outputNameOf(file.name), file.path] as const] : [])));
	return [...new Set(modules.flatMap(paths => [...paths.keys()]))].map(name => {
		const terms = modules.map((paths, index) => {
			const path = paths.get(name);
			if (path === undefined) {
				const message = `Input ${index + 1} lacks the weights of ${name}, which another input has.`;
				throw new UserError('inputs-differ', message, {missing: [name]});
			}

			return {path, tensors: requireConvertible(openCheckpoint(path)).weights};
		});
		return safetensorsFile(name, combineTensors(terms, combination), {format: 'pt'});
	});
}

export const filesWithoutModules = ({files}: SavedModel) => files.filter(({name}) => !moduleWeightsName.test(name));

export function withConfigDtype(model: SavedModel): SavedModel {
	const {config, tensors} = model;
	const dtype = commonestFloat(tensors);
	const isRead = config !== undefined && (config.family !== undefined || statesDtype(config));
	return isRead && dtype ? {...model, config: withDtype(config, dtype)} : model;
}

/** Integers and booleans, such as counters, come from the last input. */
function combineTensors(terms: Term[], {dtype, combine, uncast}: Combination): Expression[] {
	for (const term of terms) {
		assertPlainFloats(term);
		assertSameTensors(terms[0]!, term);
	}

	const byName = terms.map(({tensors}) => indexByName(tensors));
	return terms[0]!.tensors.map(first => {
		const tensors = byName.map(index => index.get(first.name)!);
		if (!isFloat(first.dtype)) {
			return tensors.at(-1)!;
		}

		const widest = widestFloat(tensors.map(each => each.dtype as FloatDtype));
		const asked = dtype === 'same' ? first.dtype : dtype ?? widest;
		const exact = tensors.map((tensor, index) => terms[index]!.isMergedLora ? unrounded(tensor) : tensor);
		return combine(exact, uncast?.has(first.name) ? 'F32' : asked);
	});
}

function indexByName(tensors: Expression[]): Map<string, Expression> {
	return new Map(tensors.map(tensor => [tensor.name, tensor]));
}

function assertPlainFloats({path, tensors}: Term): void {
	const odd = tensors.find(tensor => tensor.dtype === 'C64' || isQuantisedWeight(tensor));
	if (odd) {
		const [kind, advice] = odd.dtype === 'C64'
			? ['complex', '']
			: ['quantised', ` ${mention('dequantize')} decodes them first.`];
		const message = `${path} has ${kind} weights (${odd.name} is ${odd.dtype}), which cannot be combined.${advice}`;
		throw new UserError('cannot-average', message, {path, tensor: odd.name, dtype: odd.dtype});
	}
}

function assertSameTensors(first: Term, other: Term): void {
	const [expected, found] = [indexByName(first.tensors), indexByName(other.tensors)];
	const different = other.tensors.flatMap(tensor => {
		const twin = expected.get(tensor.name);
		const fits = !twin || (sameNumbers(twin.shape, tensor.shape) && isFloat(twin.dtype) === isFloat(tensor.dtype));
		return fits ? [] : [`${tensor.name} (${describeHeader(tensor)}, not ${describeHeader(twin)})`];
	});
	const missing = [...expected.keys()].filter(name => !found.has(name));
	const extra = [...found.keys()].filter(name => !expected.has(name));
	const lines = Object.entries({missing, extra, different})
		.filter(([, names]) => names.length > 0)
		.map(([kind, names]) => `\n  ${kind}: ${listSome(names, 6)}`);
	if (different.length > 0 && different.every(entry => /embed|wte|lm_head/.test(entry))) {
		lines.push('\nTheir embeddings differ in size, as when tokens were added to one. None is cut or padded.');
	}

	if (lines.length > 0) {
		const message = `${other.path} does not have the tensors of ${first.path}.${lines.join('')}`;
		throw new UserError('inputs-differ', message, {path: other.path, missing, extra, different});
	}
}
