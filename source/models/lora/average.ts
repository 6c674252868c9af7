// The mean of adapters that are not merged. The mean of their products B·A is not the product of their means, but it
// is the product of all their factors side by side, which is an adapter of a higher rank.
import type {FloatDtype} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Expression} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {concat, reshape} from '../../core/views.js';
import {weightedSum} from '../../engine/operations/weighted-sum.js';
import {asRecord, parseJson, readText, withMembers} from '../../formats/codecs/json.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import type {AccompanyingFile, Model} from '../model.js';
import type {LoraOptions} from './adapter.js';
import {isLoadedIntoModel} from './beside.js';
import {settingsAt} from './describe.js';
import {type DiffusersLora, readDiffusersLora, settingsKey, settingsOfComponent} from './diffusers.js';
import {
	type LoraSettings, adapterConfigName, matchesModule, parseLoraSettings, scaleOf, statedRank,
} from './settings.js';
import {adapterNamesOf, isLoraTensor, lastPartOf, matchLayer, peftPrefix} from './tensors.js';
import {mayBeGroupedByExpert} from './unsloth.js';

export type AdapterMeanOptions = LoraOptions & {meanOfFactors?: boolean};

type Inputs = {checkpoints: OpenCheckpoint[]; models: Model[]; weights: number[]};

type Mean = Pick<Model, 'tensors' | 'files' | 'metadata'>;

/** The parts of an average that differ where the inputs are adapters. `mean` has the mean of each tensor by itself. */
export function averageAdapters(
	inputs: Inputs,
	mean: Mean,
	options: AdapterMeanOptions,
): Mean & {warnings: string[]} {
	if (!mean.tensors.some(tensor => isLoraTensor(tensor))) {
		return {...mean, warnings: []};
	}

	// Its loader reads only a torch file, and the first input's would be wrong beside the mean.
	const beside = mean.files.find(file => isLoadedIntoModel(file));
	if (beside) {
		const message = `The weights in ${beside.name} were trained with the adapter, and are averaged only with `
			+ `${mention('mergeLora')}.`;
		throw new UserError('cannot-average', message, {path: beside.name});
	}

	const recorded = inputs.checkpoints.map(checkpoint => recordedSettings(checkpoint, options));
	requireSameScales(recorded.filter(each => each !== undefined), mean.tensors);
	const isRecorded = !recorded.includes(undefined) || options.loraAlpha !== undefined;
	if (options.meanOfFactors) {
		const doubt = 'Not every input records its lora_alpha, so ckptop cannot tell whether their scales agree.';
		return {...mean, warnings: isRecorded ? [] : [doubt]};
	}

	if (!isRecorded) {
		const remedy = `${mention('adapterOnly')} and ${mention('loraAlpha')}`;
		throw noExactMean('Not every input records its lora_alpha', remedy);
	}

	if (recorded.some(each => [...each?.values() ?? []].some(settings => mayBeGroupedByExpert(settings)))) {
		throw noExactMean('The experts\' factors may be in unsloth\'s own order');
	}

	const lora = readDiffusersLora(inputs.checkpoints[0]!);
	return {...lora ? diffusersMean(inputs, mean, lora) : peftMean(inputs, mean), warnings: []};
}

/** The settings of each prefix of the tensors' names. Only a pipeline of diffusers has more than one. */
type Recorded = Map<string, LoraSettings>;

function recordedSettings(checkpoint: OpenCheckpoint, options: LoraOptions): Recorded | undefined {
	const {path, weights} = checkpoint;
	const lora = readDiffusersLora(checkpoint);
	if (lora) {
		const downs = weights.filter(({name}) => matchLayer(name)?.part === 'down');
		return new Map(lora.components.map(component => {
			const own = downs.filter(({name}) => name.startsWith(`${component}.`));
			return [`${component}.`, settingsOfComponent(lora, component, own)];
		}));
	}

	const settings = settingsAt(options.adapterConfig ?? path, options.adapter ?? adapterNamesOf(weights)[0]);
	return settings && new Map([['', settings]]);
}

/** The name that the patterns of peft's settings are matched against. */
const moduleAt = (layerPath: string): string => layerPath.split(peftPrefix).at(-1)!.replaceAll('.base_layer', '');

function requireSameScales([first, ...others]: Recorded[], tensors: Expression[]): void {
	const modules = new Set(tensors.flatMap(({name}) => matchLayer(name)?.path ?? []).map(path => moduleAt(path)));
	for (const [prefix, settings] of first ?? []) {
		const keys = [...modules].filter(module => module.startsWith(prefix)).flatMap(module =>
			[module.slice(prefix.length), ...parametersAt(module, settings)]);
		for (const other of others.flatMap(each => each.get(prefix) ?? [])) {
			requireSameScale(settings, other, keys);
		}
	}
}

/** The entries of `target_parameters` that lie in a module, by their full names. */
function parametersAt(module: string, {target_parameters: listed}: LoraSettings): string[] {
	return (listed ?? []).map(name => `${module}.${lastPartOf(name)}`).filter(name => matchesModule(listed, name));
}

function requireSameScale(first: LoraSettings, other: LoraSettings, keys: string[]): void {
	for (const key of keys) {
		const [a, b] = [first, other].map(settings => scaleOf(settings, key, statedRank(settings, key) ?? 1));
		if (a !== b && a !== undefined && b !== undefined) {
			const [shownA, shownB] = [a, b].map(scale => Number(scale.toPrecision(6)));
			const fact = `${first.path} scales ${key} by ${shownA}, but ${other.path} by ${shownB}`;
			const message = `${fact} (lora_alpha, r and use_rslora set that), so their factors cannot be averaged. `
				+ `${mention('mergeLora')} averages the merged models.`;
			throw new UserError('different-scales', message, {paths: [first.path, other.path], module: key});
		}
	}
}

function peftMean(inputs: Inputs, {tensors, files}: Mean): Mean {
	const file = files.find(({name}) => name === adapterConfigName);
	if (!file || adapterNamesOf(tensors).length > 0) {
		const reason = 'The inputs are training states, which have no place for a higher rank';
		throw noExactMean(reason, mention('adapterOnly'));
	}

	const text = 'text' in file ? file.text : readText(file.path);
	const json = asRecord(parseJson(text, adapterConfigName));
	const config: AccompanyingFile = {name: file.name, text: withMembers(text, widened(json, inputs.weights.length))};
	return {
		tensors: sideBySide(inputs, tensors, parseLoraSettings(json, adapterConfigName)),
		files: files.map(each => each === file ? config : each),
	};
}

function diffusersMean(inputs: Inputs, {tensors, files}: Mean, lora: DiffusersLora): Mean {
	const {recorded, components} = lora;
	const changes = components.flatMap(component =>
		Object.entries(widened(recorded?.values ?? {}, inputs.weights.length, `${component}.`)));
	return {
		tensors: sideBySide(inputs, tensors, {unknown: []}),
		files,
		// Without settings, alpha is taken to be the rank, and so grows with it.
		metadata: recorded && {[settingsKey]: withMembers(recorded.text, Object.fromEntries(changes))},
	};
}

/** The settings that change when every rank is `count` times as high, and every scale stays as it is. */
function widened(json: Record<string, unknown>, count: number, prefix = ''): Record<string, unknown> {
	const alphaFactor = json[`${prefix}use_rslora`] === true ? Math.sqrt(count) : count;
	const times = (value: unknown, factor: number): unknown => typeof value === 'number'
		? value * factor
		: Object.fromEntries(Object.entries(asRecord(value)).map(([pattern, each]) => [pattern, times(each, factor)]));
	const factors = {r: count, rank_pattern: count, lora_alpha: alphaFactor, alpha_pattern: alphaFactor};
	return Object.fromEntries(Object.entries(factors)
		.filter(([key]) => (json[prefix + key] ?? null) !== null)
		.map(([key, factor]) => [prefix + key, times(json[prefix + key], factor)]));
}

/** Joins the factors along their rank, with each input's weight in its `lora_B`. All else keeps its plain mean. */
function sideBySide({models, weights}: Inputs, means: Expression[], settings: LoraSettings): Expression[] {
	const byName = models.map(({tensors}) => new Map(tensors.map(tensor => [tensor.name, tensor])));
	const experts = countExperts(means, settings);
	return means.map(mean => {
		const layer = matchLayer(mean.name);
		if (layer?.part === 'magnitude') {
			throw noExactMean('DoRA rescales the base\'s weights too');
		}

		if (!layer || layer.part === 'bias') {
			return mean;
		}

		const dtype = mean.dtype as FloatDtype;
		const factors = byName.map((tensors, index) =>
			weightedSum([tensors.get(mean.name)!], {weights: [layer.part === 'up' ? weights[index]! : 1], dtype}));
		if (layer.part === 'up') {
			return concat(factors, 1);
		}

		// Each of several fused experts has a block of rows in `lora_A`. In `lora_B` the rank is the outer axis.
		const blocks = factors.map(factor => reshape(factor, [experts.get(moduleAt(layer.path)) ?? 1, -1]));
		return reshape(concat(blocks, 1), mean.shape.with(0, -1));
	});
}

/** For each module with `target_parameters`, how many times as long as its rank `lora_A` is. */
function countExperts(tensors: Expression[], settings: LoraSettings): Map<string, number> {
	const experts = new Map<string, number>();
	for (const {name, shape} of tensors) {
		const layer = matchLayer(name);
		const module = moduleAt(layer?.path ?? '');
		const ranks = parametersAt(module, settings).map(key => statedRank(settings, key) ?? 1);
		if (layer?.part === 'down' && ranks.length > 0) {
			// The names do not say which parameter a layer is for, but the shortest has the lowest rank.
			experts.set(module, Math.min(experts.get(module) ?? Infinity, shape[0]! / Math.min(...ranks)));
		}
	}

	return experts;
}

function noExactMean(reason: string, remedy?: string): UserError {
	const message = `${reason}, so the mean of the updates cannot be written as an adapter. `
		+ (remedy === undefined ? '' : `With ${remedy} it can. `)
		+ `${mention('mergeLora')} averages the merged models. `
		+ `${mention('meanOfFactors')} averages each tensor by itself, which is close only for saves of one run.`;
	return new UserError('no-exact-mean', message);
}
