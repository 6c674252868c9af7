import {volume} from '../../../core/box.js';
import {torchNames, widthOf} from '../../../core/dtypes.js';
import {UsageError} from '../../../core/errors.js';
import {type Expression, isStored} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {formatSize, plural} from '../../../core/text.js';
import {unlessRefused} from '../../../core/tolerate.js';
import type {Control} from '../../../engine/control.js';
import {textOutput} from '../../../engine/plan.js';
import {passesOf} from '../../../engine/statistics.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import {basename, dirname} from '../../../storage/location.js';
import {textSetting} from '../../config.js';
import {hubIdOf} from '../../hub-cache.js';
import {openAdapter} from '../../lora/adapter.js';
import {findRecordedBase, openBase} from '../../lora/base.js';
import {adapterBehindValueHead} from '../../lora/beside.js';
import {type InputOptions, mapInputs} from '../../mapping/map-inputs.js';
import type {SavedModel} from '../../model.js';
import {commonestFloat, isQuantisedWeight} from '../../precision.js';
import {hasAdapterTensors} from '../../weight-warnings.js';
import {type ExportDetails, type WriteModelOptions, writeModel} from '../../writers/write-model.js';
import {checkDistinct, checkSameFunction} from '../average-inputs.js';
import {
	type Combine, type ResultDtype, combineModels, combineModules, filesWithoutModules, withConfigDtype,
} from '../combine.js';
import type {Conversion} from '../conversion.js';
import {type Estimates, type Ingredients, estimate, judge, noEstimates} from './estimates.js';
import {type MethodName, mergeMethods} from './methods.js';
import {
	type Parameters, type Recipe, type RecipeModel, assertModelCount, countLayers, inputsOf, unsupported,
} from './recipe.js';
import {combinerOf} from './tensors.js';
import {chooseModelFiles} from './tokenizer.js';

export type MergeRequest = InputOptions & WriteModelOptions & {recipe: Recipe; dtype?: ResultDtype; seed?: number};

export type MergeDetails = ExportDetails & Estimates & {
	method: MethodName;
	source_checkpoints: string[];
	base: string | null;
	/** Null unless the method draws at random. */
	seed: number | null;
	/** What is read for statistics, before anything is written. */
	measured: {tensors: number; bytes: number};
};

// The second is mergekit's. That of an input does not describe the result.
const provenanceNames = ['merge_provenance.json', 'mergekit_config.yml'];

/** `inputs` are those of the recipe, in the order of `inputsOf`. */
export async function prepareMerge(
	inputs: OpenCheckpoint[],
	request: MergeRequest,
	control: Control,
): Promise<Conversion<MergeDetails>> {
	const {recipe} = request;
	// A quantised GGUF has no dtype of its own, so its blocks are the one rounding.
	const dtype = request.to === 'gguf' && request.quantize !== undefined ? 'F32' : request.dtype ?? recipe.dtype;
	const options = {...request, dtype};
	const {seed = 0} = options;
	const sources = inputsOf(recipe).map(({path}) => path);
	assertModelCount(recipe);
	const repeats = checkDistinct(inputs, sources, options);
	const loraBases = findLoraBases(inputs, options);
	// Given a dtype, no adapter is refused for what rounding would lose. That is judged of the merge as a whole.
	const models = await mapInputs(inputs, {...options, loraBases, dtype: dtype ?? 'same'}, control);
	const layers = countLayers(models[0]!.tensors.map(({name}) => name));
	assertAllLayers(recipe, models[0]!, layers);

	const combine = combinerOf(recipe, layers, seed);
	const ingredients: Ingredients[] = [];
	const recording: Combine = (tensors, dtype) => {
		ingredients.push({tensors, dtype});
		return combine(tensors, dtype);
	};

	const {tensors, uncast} = combineModels(models, sources, {dtype, combine: recording});
	const differences = checkSameFunction(models, sources, options);
	const chosen = chooseModelFiles(models, recipe, options);
	const tried = recipe.base && !options.dryRun
		? await estimate(ingredients, {combine, recipe}, control)
		: noEstimates;
	// What is quantised is never rounded to a dtype.
	const estimates = options.quantize === undefined ? tried : {...tried, update_kept: null};
	const verdict = judge(estimates, {tensors, isDtypeGiven: dtype !== undefined});

	const inputWarnings = [chosen, ...models].flatMap(({warnings}) => warnings);
	const model = withConfigDtype({
		...chosen,
		tensors,
		files: filesWithoutModules(chosen).filter(({name}) => !provenanceNames.includes(name)),
		warnings: [...recipe.warnings, ...inputWarnings, ...repeats, ...differences, ...verdict.warnings],
		details: {...chosen.details, lora: undefined, uncast},
	});
	const usedSeed = mergeMethods[recipe.method].thinning === 'random' ? seed : null;
	const provenance = textOutput(provenanceNames[0]!, provenanceOf(recipe, tensors, usedSeed));
	const extraOutputs = [...combineModules(models, {dtype, combine}), provenance];
	const bases = models.flatMap(({base}) => base ?? []);
	const finished = {model, inputs: [...inputs, ...bases], extraOutputs, isComputed: true};
	const conversion = await writeModel(finished, options);

	const measured = measuredIn(tensors);
	const lines = [
		describeMerge(recipe, usedSeed),
		...models.flatMap(({details: {lora}}, index) =>
			lora ? [`${sources[index]} is an adapter, and counts as merged into ${lora.merged_into}.`] : []),
		...options.dryRun && measured.tensors > 0 ? [describeMeasuring(recipe, measured)] : [],
		...verdict.lines,
	];
	const details = {
		method: recipe.method,
		source_checkpoints: recipe.models.map(({path}) => path),
		base: recipe.base?.path ?? null,
		seed: usedSeed,
		measured,
		...estimates,
	};
	return {...conversion, details: {...conversion.details, ...details}, lines: [...lines, ...conversion.lines ?? []]};
}

/**
The model that each adapter among the inputs is merged into. An adapter may have been trained on another model than the
merge's base, such as a fine-tune of it. So the one that it records comes first, if that is here and is not quantised.
*/
function findLoraBases(inputs: OpenCheckpoint[], options: MergeRequest): Map<OpenCheckpoint, string | undefined> {
	const {recipe} = options;
	const recordedBy = (input: OpenCheckpoint): string | undefined => {
		const path = findRecordedBase(openAdapter(input, options));
		const weights = path === undefined ? undefined : unlessRefused(() => openBase(path))?.weights;
		return weights?.some(weight => isQuantisedWeight(weight)) === false ? path : undefined;
	};

	const bases = new Map(inputs.flatMap((input, index) => {
		const {adapterBase} = inputsOf(recipe)[index]!;
		const isAdapter = hasAdapterTensors(input.weights) || adapterBehindValueHead(input) !== undefined;
		return adapterBase !== undefined || isAdapter
			? [[input, adapterBase ?? recordedBy(input) ?? options.base ?? recipe.base?.path] as const]
			: [];
	}));
	if (bases.size === 0 && options.base !== undefined && !recipe.base) {
		const reason = `${recipe.method} has no base, and no input is an adapter`;
		throw new UsageError(`${reason}, so ${mention('base')} has no effect.`);
	}

	return bases;
}

function assertAllLayers({file, layerRanges = []}: Recipe, {config}: SavedModel, layers: Map<string, number>): void {
	const count = Number(textSetting(config, 'num_hidden_layers') ?? Math.max(0, ...layers.values()));
	const partial = layerRanges.find(range => range.join(',') !== `0,${count}`);
	if (partial) {
		const reason = `has the layer_range [${partial.join(', ')}], but the models have ${plural(count, 'layer')}. `
			+ `ckptop does not stack or drop layers, so it must be [0, ${count}].`;
		throw unsupported(file!, 'layer_range', reason);
	}
}

function measuredIn(tensors: Expression[]): MergeDetails['measured'] {
	const reads = tensors.map(tensor => isStored(tensor)
		? 0
		: passesOf(tensor) * tensor.inputs.reduce((sum, {shape, dtype}) => sum + (volume(shape) * widthOf(dtype)), 0));
	return {tensors: reads.filter(bytes => bytes > 0).length, bytes: reads.reduce((sum, bytes) => sum + bytes, 0)};
}

function describeMerge({method, models, base}: Recipe, seed: number | null): string {
	const what = `Merged by ${method}: ${plural(models.length, 'model')}`;
	return `${what}${base ? `, with the base ${base.path}` : ''}${seed === null ? '' : ` and the seed ${seed}`}.`;
}

function describeMeasuring({method}: Recipe, {tensors, bytes}: MergeDetails['measured']): string {
	const {thinning} = mergeMethods[method];
	const statistics = thinning ? (thinning === 'largest' ? 'thresholds' : 'norms') : 'angles';
	const purpose = `to measure the ${statistics} of ${plural(tensors, 'tensor')}`;
	return `It would first read about ${formatSize(bytes)}, ${purpose}.`;
}

/** A parameter that is one number for every tensor is written as that. */
function inShort(parameters: Parameters): Record<string, unknown> {
	return Object.fromEntries(Object.entries(parameters).map(([name, rules]) => {
		const [first] = rules;
		return [name, first?.filter === undefined && first?.value.length === 1 ? first.value[0] : rules];
	}));
}

/** A merge is often published, so this has the models' names and not their paths. */
function provenanceOf(recipe: Recipe, tensors: Expression[], seed: number | null): string {
	const paths = inputsOf(recipe).map(({path}) => path);
	const nameOf = (path: string): string => {
		const isAmbiguous = paths.some(other => other !== path && basename(other) === basename(path));
		return hubIdOf(path) ?? (isAmbiguous ? `${basename(dirname(path))}/${basename(path)}` : basename(path));
	};

	const referenceTo = ({path, adapterBase}: RecipeModel): string =>
		adapterBase === undefined ? nameOf(path) : `${nameOf(adapterBase)}+${nameOf(path)}`;
	const provenance = {
		type: 'model_merge',
		version: 1,
		method: recipe.method,
		base: recipe.base ? referenceTo(recipe.base) : null,
		models: recipe.models.map(model => ({model: referenceTo(model), parameters: inShort(model.parameters)})),
		parameters: inShort(recipe.parameters),
		seed,
		output_dtype: torchNames[commonestFloat(tensors) ?? 'F32'],
	};
	return `${JSON.stringify(provenance, undefined, 2)}\n`;
}
