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
import {realPath} from '../../../storage/files.js';
import {basename, dirname} from '../../../storage/location.js';
import {hubIdOf} from '../../hub-cache.js';
import {type LoraOptions, openAdapter} from '../../lora/adapter.js';
import {findRecordedBase, openBase} from '../../lora/base.js';
import {adapterBehindValueHead} from '../../lora/beside.js';
import {type InputOptions, mapInputs} from '../../mapping/map-inputs.js';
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
import {assertAllLayers, checkFilters, layoutOf} from './parameters.js';
import {type Parameters, type Recipe, type RecipeModel, assertModelCount, modelsOf} from './recipe.js';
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
	const sources = modelsOf(recipe).map(({path}) => path);
	assertModelCount(recipe);
	const repeats = checkDistinct(inputs, sources, options);
	const loraBases = findLoraBases(inputs, options);
	// Given a dtype, no adapter is refused for what rounding would lose. That is judged of the merge as a whole.
	const models = await mapInputs(inputs, {...options, loraBases, dtype: dtype ?? 'same'}, control);
	const layout = layoutOf(models[0]!);
	assertAllLayers(recipe, models[0]!, layout);

	const combine = combinerOf(recipe, layout, seed);
	const ingredients: Ingredients[] = [];
	const recording: Combine = (tensors, dtype) => {
		ingredients.push({tensors, dtype});
		return combine(tensors, dtype);
	};

	const {tensors, uncast} = combineModels(models, sources, {dtype, combine: recording});
	const modules = combineModules(models, {dtype, combine: recording});
	const unmatched = await checkFilters(recipe, ingredients.map(({tensors: [first]}) => first!.name), layout);
	const differences = checkSameFunction(models, sources, options);
	const chosen = chooseModelFiles(models, recipe, options);
	const tried = recipe.base && !options.dryRun
		? await estimate(ingredients, {combine, recipe}, control)
		: noEstimates;
	// What is quantised is never rounded to a dtype.
	const estimates = options.quantize === undefined ? tried : {...tried, update_kept: null};
	// Nearly every published recipe says bfloat16, so that is no consent to losing the update.
	const verdict = judge(estimates, {tensors, isDtypeGiven: request.dtype !== undefined});

	const inputWarnings = [chosen, ...models].flatMap(({warnings}) => warnings);
	const model = withConfigDtype({
		...chosen,
		tensors,
		files: filesWithoutModules(chosen).filter(({name}) => !provenanceNames.includes(name)),
		warnings: [...recipe.warnings, ...unmatched, ...inputWarnings, ...repeats, ...differences, ...verdict.warnings],
		details: {...chosen.details, lora: undefined, uncast},
	});
	const usedSeed = mergeMethods[recipe.method].thinning === 'random' ? seed : null;
	const provenance = textOutput(provenanceNames[0]!, provenanceOf(recipe, tensors, usedSeed));
	const extraOutputs = [...modules, provenance];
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

const isAdapter = (input: OpenCheckpoint): boolean =>
	hasAdapterTensors(input.weights) || adapterBehindValueHead(input) !== undefined;

/** The base that an adapter records, if that is here and is not quantised. */
function recordedBy(input: OpenCheckpoint, options: LoraOptions): string | undefined {
	const path = findRecordedBase(openAdapter(input, options));
	const weights = path === undefined ? undefined : unlessRefused(() => openBase(path))?.weights;
	return weights?.some(weight => isQuantisedWeight(weight)) === false ? path : undefined;
}

/** The base, where all the inputs are adapters that record the same one. */
export function findCommonBase(inputs: OpenCheckpoint[], options: LoraOptions): string | undefined {
	const bases = inputs.map(input => isAdapter(input) ? recordedBy(input, options) : undefined);
	return new Set(bases.map(base => base && realPath(base))).size === 1 ? bases[0] : undefined;
}

/**
The model that each adapter among the inputs is merged into. An adapter may have been trained on another model than the
merge's base, such as a fine-tune of it. So the one that it records comes first.
*/
function findLoraBases(inputs: OpenCheckpoint[], options: MergeRequest): Map<OpenCheckpoint, string | undefined> {
	const {recipe} = options;
	const bases = new Map(inputs.flatMap((input, index) => {
		const {adapterBase} = modelsOf(recipe)[index]!;
		return adapterBase !== undefined || isAdapter(input)
			? [[input, adapterBase ?? recordedBy(input, options) ?? options.base ?? recipe.base?.path] as const]
			: [];
	}));
	if (bases.size === 0 && options.base !== undefined && !recipe.base) {
		const reason = `${recipe.method} has no base, and no input is an adapter`;
		throw new UsageError(`${reason}, so ${mention('base')} has no effect.`);
	}

	return bases;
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
		const isConstant = (first?.filter ?? first?.slice) === undefined && first?.value.length === 1;
		return [name, isConstant ? first.value[0] : rules];
	}));
}

/** A merge is often published, so this has the models' names and not their paths. */
function provenanceOf(recipe: Recipe, tensors: Expression[], seed: number | null): string {
	const paths = modelsOf(recipe).map(({path}) => path);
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
		slices: recipe.layerRanges?.[1] && recipe.layerRanges,
		seed,
		output_dtype: torchNames[commonestFloat(tensors) ?? 'F32'],
	};
	return `${JSON.stringify(provenance, undefined, 2)}\n`;
}
