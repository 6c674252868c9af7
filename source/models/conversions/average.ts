import {sameNumbers} from '../../core/box.js';
import {type FloatDtype, isFloat, torchNames} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {listSome} from '../../core/text.js';
import type {Control} from '../../engine/control.js';
import {weightedSum} from '../../engine/operations/weighted-sum.js';
import {type Output, textOutput} from '../../engine/plan.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeHeader} from '../../formats/reading/tensor-set.js';
import {openCheckpoint, requireConvertible} from '../../saves/open.js';
import {statesDtype, withDtype} from '../config.js';
import {type AdapterMeanOptions, averageAdapters} from '../lora/average.js';
import {type InputOptions, mapInputs} from '../mapping/map-inputs.js';
import type {SavedModel} from '../model.js';
import {commonestFloat, findUncast, isQuantisedWeight, unrounded, widestFloat} from '../precision.js';
import {adapterWarnings} from '../weight-warnings.js';
import {libraryOf} from '../writers/libraries.js';
import {type ExportDetails, type WriteModelOptions, writeModel} from '../writers/write-model.js';
import {checkDistinct, checkSameFunction} from './average-inputs.js';
import {withCommonTokenizer} from './average-tokenizer.js';
import {type Weighting, averageWeights} from './average-weights.js';
import {type Conversion, safetensorsFile} from './conversion.js';

const provenanceName = 'avg_provenance.json';

export type AverageOptions = InputOptions & WriteModelOptions & Weighting & AdapterMeanOptions & {
	/** Without one, each tensor gets the widest that it has in any input. `same` is the first input's. */
	dtype?: FloatDtype | 'same';
	/** The inputs as users named them. */
	sources: string[];
};

/** `method` is `weights` if they were given. */
export type AverageDetails = ExportDetails & {method: string; weights: number[]; source_checkpoints: string[]};

/** The tensors of one input, and where they came from. */
type Term = {path: string; tensors: Expression[]};

type MeanOptions = {weights: number[]; dtype: AverageOptions['dtype']; uncast?: Set<string>; isMerged?: boolean};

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
	const {dtype, sources} = options;
	const repeats = checkDistinct(inputs, sources, options);
	const models = await mapInputs(inputs, options, control);
	const terms = models.map(({tensors}, index) => ({path: inputs[index]!.path, tensors}));
	const uncast = new Set(models.flatMap(model => dtype && dtype !== 'same' ? [...findUncast(model, dtype)] : []));
	const tensors = meanOf(terms, {weights, dtype, uncast, isMerged: options.mergeLora});
	const differences = checkSameFunction(models, sources, options);
	const first = withCommonTokenizer(models, sources, options);
	const files = first.files.filter(({name}) => !moduleWeightsName.test(name));
	const mean = averageAdapters({checkpoints: inputs, models, weights}, {tensors, files}, options);
	const modules = averageModules(models, {weights, dtype});

	const method = options.weights ? 'weights' : options.method ?? 'uniform';
	const provenance = {
		type: 'checkpoint_average',
		version: 1,
		source_checkpoints: sources,
		source_steps: inputs.map(input => input.step ?? null),
		num_checkpoints: inputs.length,
		output_dtype: dtype === 'same' ? 'same' : torchNames[dtype ?? commonestFloat(tensors) ?? 'F32'],
		method,
		weights,
	};
	// Where the result is an adapter, nobody takes it for a whole model.
	const {isAdapter} = libraryOf(first, inputs[0]!);
	const needless = new Set(isAdapter ? inputs.flatMap(input => adapterWarnings(input.weights)) : []);
	const inputWarnings = models.with(0, first).flatMap(each => each.warnings).filter(each => !needless.has(each));
	const model = withConfigDtype({
		...first,
		...mean,
		warnings: [...inputWarnings, ...repeats, ...differences, ...mean.warnings],
		details: {...first.details, uncast: [...uncast]},
	});
	const extraOutputs = [...modules, textOutput(provenanceName, `${JSON.stringify(provenance, undefined, 2)}\n`)];
	const bases = new Set(models.flatMap(({base}) => base ?? []));
	const conversion = await writeModel({model, inputs: [...inputs, ...bases], extraOutputs}, options);
	return {...conversion, details: {...conversion.details, method, weights, source_checkpoints: sources}};
}

/** Integers and booleans, such as counters, come from the last input. */
function meanOf(terms: Term[], {weights, dtype, uncast, isMerged}: MeanOptions): Expression[] {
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

		const widest = widestFloat(tensors.map(each => each.dtype as FloatDtype));
		const asked = dtype === 'same' ? first.dtype : dtype ?? widest;
		const exact = isMerged ? tensors.map(tensor => unrounded(tensor)) : tensors;
		return weightedSum(exact, {weights: factors, dtype: uncast?.has(first.name) ? 'F32' : asked});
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

// Such as `2_Dense/model.safetensors` of sentence-transformers, or a reward model's head.
const moduleWeightsName = /\/(?:model\.safetensors|pytorch_model\.bin)$|^value_head\.(?:safetensors|bin)$/;

/** The weights in files beside a model's own were trained with it, so they are averaged too. */
function averageModules(models: SavedModel[], options: MeanOptions): Output[] {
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
		return safetensorsFile(name, meanOf(terms, options), {format: 'pt'});
	});
}

function withConfigDtype(model: SavedModel): SavedModel {
	const {config, tensors} = model;
	const dtype = commonestFloat(tensors);
	const isRead = config !== undefined && (config.family !== undefined || statesDtype(config));
	return isRead && dtype ? {...model, config: withDtype(config, dtype)} : model;
}
