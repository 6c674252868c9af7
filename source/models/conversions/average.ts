import {sameNumbers} from '../../core/box.js';
import {type FloatDtype, isFloat, torchNames} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {weightedSum} from '../../engine/operations/weighted-sum.js';
import {type Output, textOutput} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeHeader} from '../../formats/reading/tensor-set.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {statesDtype, withDtype} from '../config.js';
import {adapterAverageWarnings} from '../lora/average.js';
import {type InputOptions, mapInputs} from '../mapping/map-inputs.js';
import type {SavedModel} from '../model.js';
import {commonestFloat, findUncast, isQuantisedWeight} from '../precision.js';
import {type ExportDetails, type WriteModelOptions, writeModel} from '../writers/write-model.js';
import {type Weighting, averageWeights} from './average-weights.js';
import {type Conversion, safetensorsFile} from './conversion.js';

const provenanceName = 'avg_provenance.json';
const defaultDtype = 'BF16';

export type AverageOptions = InputOptions & WriteModelOptions & Weighting & {
	/** Without one it is bfloat16, with a warning if the inputs are more precise. */
	dtype?: FloatDtype | 'same';
	/** The inputs as users named them. */
	sources: string[];
};

/** `method` is `weights` if they were given. */
export type AverageDetails = ExportDetails & {method: string; weights: number[]; source_checkpoints: string[]};

/** The tensors of one input, and where they came from. */
type Term = {path: string; tensors: Expression[]};

type MeanOptions = {weights: number[]; dtype: FloatDtype | 'same'; uncast?: Set<string>};

export async function prepareAverage(
	inputs: OpenCheckpoint[],
	options: AverageOptions,
	control: Control,
): Promise<Conversion<AverageDetails>> {
	if (inputs.length < 2) {
		const found = inputs.length === 1 ? 'is only one' : 'are none';
		const message = `An average needs at least two checkpoints, but there ${found}.`;
		throw new UserError('too-few-checkpoints', message, {found: inputs.length, needed: 2});
	}

	const weights = averageWeights(inputs.length, options);
	const dtype = options.dtype ?? defaultDtype;
	const adapterWarnings = adapterAverageWarnings(inputs, options);
	const models = await mapInputs(inputs, options, control);
	const first = models[0]!;
	const terms = models.map(({tensors}, index) => ({path: inputs[index]!.path, tensors}));
	const uncast = new Set(dtype === 'same' ? [] : models.flatMap(model => [...findUncast(model, dtype)]));
	const tensors = meanOf(terms, {weights, dtype, uncast});
	const modules = averageModules(models, {weights, dtype});

	const method = options.weights ? 'weights' : options.method ?? 'uniform';
	const provenance = {
		type: 'checkpoint_average',
		version: 1,
		source_checkpoints: options.sources,
		source_steps: inputs.map(input => input.step ?? null),
		num_checkpoints: inputs.length,
		output_dtype: dtype === 'same' ? 'same' : torchNames[dtype],
		method,
		weights,
	};
	const inputWarnings = models.flatMap(({warnings}) => warnings);
	const model = withConfigDtype({
		...first,
		tensors,
		files: first.files.filter(({name}) => !moduleWeightsName.test(name)),
		warnings: [...inputWarnings, ...adapterWarnings, ...narrowingWarnings(models, options)],
		details: {...first.details, uncast: [...uncast]},
	});
	const extraOutputs = [...modules, textOutput(provenanceName, `${JSON.stringify(provenance, undefined, 2)}\n`)];
	const bases = new Set(models.flatMap(({base}) => base ?? []));
	const conversion = await writeModel({model, inputs: [...inputs, ...bases], extraOutputs}, options);
	return {...conversion, details: {...conversion.details, method, weights, source_checkpoints: options.sources}};
}

/** Integers and booleans, such as counters, come from the last input. */
function meanOf(terms: Term[], {weights, dtype, uncast}: MeanOptions): Expression[] {
	for (const term of terms) {
		requireAverageable(term);
		requireAlike(terms[0]!, term);
	}

	// Equal weights take the plain mean's exact path: a sum in float32, then one division.
	const factors = weights.every(weight => weight === weights[0]) ? undefined : weights;
	const byName = terms.map(({tensors}) => indexByName(tensors));
	return terms[0]!.tensors.map(first => {
		const tensors = byName.map(index => index.get(first.name)!);
		if (!isFloat(first.dtype)) {
			return tensors.at(-1)!;
		}

		const asked = dtype === 'same' ? first.dtype : dtype;
		return weightedSum(tensors, {weights: factors, dtype: uncast?.has(first.name) ? 'F32' : asked});
	});
}

function indexByName(tensors: Expression[]): Map<string, Expression> {
	return new Map(tensors.map(tensor => [tensor.name, tensor]));
}

function requireAverageable({path, tensors}: Term): void {
	const odd = tensors.find(tensor => tensor.dtype === 'C64' || isQuantisedWeight(tensor));
	if (odd) {
		const kind = odd.dtype === 'C64' ? 'complex' : 'quantised';
		const message = `${path} has ${kind} weights (${odd.name} is ${odd.dtype}), which cannot be averaged.`;
		throw new UserError('cannot-average', message, {path, tensor: odd.name, dtype: odd.dtype});
	}
}

function requireAlike(first: Term, other: Term): void {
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
	if (lines.length > 0) {
		const message = `${other.path} does not have the tensors of ${first.path}.${lines.join('')}`;
		throw new UserError('inputs-differ', message, {path: other.path, missing, extra, different});
	}
}

// Such as `2_Dense/model.safetensors` of sentence-transformers.
const moduleWeightsName = /\/(?:model\.safetensors|pytorch_model\.bin)$/;

/** The weights in a model's subfolders were trained with it, so they are averaged too. */
function averageModules(models: SavedModel[], options: MeanOptions): Output[] {
	const folderOf = (name: string): string => name.replace(moduleWeightsName, '');
	const modules = models.map(({files}) => new Map(files
		.filter(({name}) => moduleWeightsName.test(name))
		.flatMap(file => 'path' in file ? [[folderOf(file.name), file.path] as const] : [])));
	return [...new Set(modules.flatMap(paths => [...paths.keys()]))].map(folder => {
		const terms = modules.map((paths, index) => {
			const path = paths.get(folder);
			if (path === undefined) {
				const message = `Input ${index + 1} lacks the weights in ${folder}, which another input has.`;
				throw new UserError('inputs-differ', message, {missing: [folder]});
			}

			return {path, tensors: requireConvertible(openCheckpoint(path)).weights};
		});
		return safetensorsFile(`${folder}/model.safetensors`, meanOf(terms, options), {format: 'pt'});
	});
}

function withConfigDtype(model: SavedModel): SavedModel {
	const {config, tensors} = model;
	const dtype = commonestFloat(tensors);
	const isRead = config !== undefined && (config.family !== undefined || statesDtype(config));
	return isRead && dtype ? {...model, config: withDtype(config, dtype)} : model;
}

function narrowingWarnings(models: SavedModel[], {dtype}: AverageOptions): string[] {
	// Even float16 is finer than bfloat16, by three bits.
	const finer = models.map(({tensors}) => commonestFloat(tensors)).find(stored => stored && stored !== defaultDtype);
	if (dtype !== undefined || finer === undefined) {
		return [];
	}

	return [`The inputs are ${torchNames[finer]}, and the result is rounded to bfloat16. That can change a weight by `
		+ `more than the inputs differ. ${mention('dtype', 'same')} keeps their precision.`];
}
