// From a training state to the directory that `PeftModel.save_pretrained` writes.
import type {AllowOptions} from '../../core/allow.js';
import {groupBy} from '../../core/collections.js';
import {UserError} from '../../core/errors.js';
import {type Expression, named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {listSome} from '../../core/text.js';
import {readText, withMembers} from '../../formats/codecs/json.js';
import {type Config, readConfig} from '../../formats/hf/config.js';
import {listModelFiles} from '../../saves/side-files.js';
import {isDirectory} from '../../storage/files.js';
import {textSetting} from '../config.js';
import {hubIdOf} from '../hub-cache.js';
import type {Model} from '../model.js';
import {identifyFamily} from '../transformers/index.js';
import {type Adapter, hasPeftConfig} from './adapter.js';
import {findRecordedBase} from './base.js';
import {checkUnknownWeights, isTrainedBeside, readAdapterFiles} from './beside.js';
import {summaryOf} from './describe.js';
import {StateDict} from './merge/state-dict.js';
import {findTargets} from './merge/targets.js';
import {type LoraSettings, adapterConfigName} from './settings.js';
import {
	type AdapterTensors, type LoraLayer, holdsBase, isInLayer, lastPartOf, moduleOf, peftPrefix,
} from './tensors.js';

/** `options.base` is recorded as the adapter's base. */
export async function adapterModel(
	adapter: Adapter,
	options: AllowOptions & {base?: string; config?: string},
): Promise<Model> {
	const {checkpoint, tensors} = adapter;
	const {config, files} = readAdapterFiles(checkpoint, options.config);
	const trainedFrom = typeof config?.values['_name_or_path'] === 'string' ? config.values['_name_or_path'] : null;
	const namedBase = options.base ?? adapter.settings.base_model_name_or_path ?? trainedFrom;
	// An adapter is often published, and a path into this machine's cache would serve nobody else.
	const baseName = hubIdOf(namedBase ?? '') ?? namedBase;
	const settings = {...adapter.settings, base_model_name_or_path: baseName};
	const warnings = [
		...adapter.warnings,
		...checkUnknownWeights(checkpoint, {files: [], outside: tensors.outside}, options),
	];
	if (tensors.outside.length > 0) {
		const names = listSome(tensors.outside.map(({name}) => name));
		warnings.push(`Left out ${names}, which ${checkpoint.path} holds beside the PeftModel.`);
	}

	let text: string;
	if (hasPeftConfig(settings)) {
		const changes = {base_model_name_or_path: baseName, inference_mode: true, lora_alpha: settings.lora_alpha};
		text = withMembers(readText(settings.path!), changes);
	} else {
		const identity = await identifyFamily(config, tensors.weights.map(({name}) => name));
		const derived = derivedConfig(tensors, settings, identity?.family && config?.family);
		text = `${JSON.stringify(derived, undefined, 2)}\n`;
		const hasBaseBiases = holdsBase(tensors) && tensors.weights.some(({name}) => name.endsWith('.bias'));
		if (settings.path === undefined && hasBaseBiases) {
			warnings.push(`The base's biases are left out. If they were trained too, add ${mention('adapterConfig')}.`);
		}
	}

	const base = findRecordedBase({...adapter, settings});
	const baseConfig = base !== undefined && isDirectory(base) ? readConfig(listModelFiles(base)) : undefined;
	if (!baseConfig && holdsBase(tensors)) {
		warnings.push('The base is not at hand, so its vocabulary is taken to be unchanged. '
			+ `${mention('base')} lets ckptop check.`);
	}

	const carried = files.filter(file => ('role' in file && file.role === 'tokenizer') || isTrainedBeside(file));
	const resizedRows = resizedVocabulary(tensors, baseConfig ?? config);
	return {
		tensors: adapterFileTensors(tensors, settings, resizedRows),
		config: undefined,
		files: [...carried, {name: adapterConfigName, text}],
		warnings,
		details: {lora: summaryOf(tensors, settings)},
	};
}

const embeddingName = /(?:embed_tokens|embed_in|word_embeddings|wte|shared)\.weight$/;

/** The rows of the state's embedding, if the config has another number. */
function resizedVocabulary({weights}: AdapterTensors, config: Config | undefined): number | undefined {
	const stated = textSetting(config, 'vocab_size');
	const rows = weights.find(({name}) => embeddingName.test(name))?.shape[0];
	return typeof stated === 'number' && rows !== stated ? rows : undefined;
}

const isVocabularyModule = (module: string): boolean => /^(?:embed_tokens|lm_head)$/.test(lastPartOf(module));

/** The tensors of adapter_model.safetensors. `resizedRows` is the vocabulary's size, if it is not the base's. */
function adapterFileTensors(adapter: AdapterTensors, settings: LoraSettings, resizedRows?: number): Expression[] {
	const {layers, copies, tokenRows, weights} = adapter;
	const adapted = new Set(layers.map(({module}) => module));
	const copied = new Set(copies.map(({tensor}) => tensor.name));
	const isKept = ({name, shape}: Expression): boolean => {
		const module = moduleOf(name);
		const isTrainedBias = name.endsWith('bias')
			&& (settings.bias === 'all' || (settings.bias === 'lora_only' && adapted.has(module)));
		const isAdaptedVocabulary = adapted.has(module) && isVocabularyModule(module) && tokenRows.size === 0;
		const isResized = shape.length > 0 && shape[0] === resizedRows && !isInLayer(name);
		return isTrainedBias || isAdaptedVocabulary || isResized;
	};

	// A state without the base holds only what was trained.
	const trained = holdsBase(adapter) ? weights.filter(weight => isKept(weight)) : weights;
	const kept = trained.filter(({name}) => !copied.has(name));
	const wrapperOf = (module: string): string => {
		if (tokenRows.has(module)) {
			return `${module}.token_adapter.base_layer`;
		}

		return adapted.has(module) ? `${module}.base_layer` : module;
	};

	return [
		...layers.flatMap(layer => layerTensors(layer)),
		...copies.map(({tensor}) => tensor),
		...[...tokenRows].map(([module, rows]) => named(rows, `${module}.token_adapter.trainable_tokens_delta`)),
		...kept.map(weight => named(weight, weight.name.replace(/^.+(?=\.)/, module => wrapperOf(module)))),
	].map(tensor => named(tensor, peftPrefix + tensor.name));
}

function layerTensors({module, depth, isEmbedding, down, up, bias, magnitude}: LoraLayer): Expression[] {
	const parts = isEmbedding
		? {lora_embedding_A: down, lora_embedding_B: up, lora_magnitude_vector: magnitude}
		: {'lora_A.weight': down, 'lora_B.weight': up, 'lora_B.bias': bias, lora_magnitude_vector: magnitude};
	const path = module + '.base_layer'.repeat(depth);
	return Object.entries(parts).flatMap(([part, tensor]) => tensor ? [named(tensor, `${path}.${part}`)] : []);
}

/** An adapter_config.json for a state that was saved without one, from what its tensors show. */
function derivedConfig(
	adapter: AdapterTensors,
	settings: LoraSettings,
	modelType: string | undefined,
): Record<string, unknown> {
	const {layers, copies, tokenRows, weights} = adapter;
	// Without the base, nothing shows how many experts there are, or which of their parameters a layer updates.
	const onExperts = holdsBase(adapter) ? undefined : layers.find(layer => isOnExperts(layer));
	const unknowable = [...tokenRows.values()][0] ?? onExperts?.down;
	if (unknowable) {
		const message = `The checkpoint does not record where ${unknowable.name} belongs. `
			+ `Give its adapter_config.json with ${mention('adapterConfig')}.`;
		throw new UserError('ambiguous-adapter', message, {tensor: unknowable.name});
	}

	const base = new StateDict(weights);
	const targets = holdsBase(adapter)
		? findTargets(layers, {settings, modelType, parametersOf: module => base.parametersOf(module)})
		: layers.map(({module, down}) => ({key: module, rank: down.shape[0]!, isParameter: false}));
	const byRank = [...groupBy(targets, ({rank}) => rank)].toSorted(([, a], [, b]) => b.length - a.length);
	const rankPattern = targets
		.filter(({rank}) => rank !== byRank[0]![0])
		.map(({key, rank}) => [key.replaceAll('.', String.raw`\.`), rank]);
	const keysOf = (isParameter: boolean): string[] =>
		targets.filter(target => target.isParameter === isParameter).map(({key}) => key);
	const orNull = (list: string[]): string[] | null => list.length > 0 ? list : null;
	return {
		base_model_name_or_path: settings.base_model_name_or_path ?? null,
		bias: !holdsBase(adapter) && weights.some(({name}) => name.endsWith('.bias')) ? 'all' : 'none',
		inference_mode: true,
		lora_alpha: settings.lora_alpha,
		lora_bias: layers.some(({bias}) => bias),
		modules_to_save: orNull([...new Set(copies.map(({module}) => module))]),
		peft_type: 'LORA',
		r: byRank[0]![0],
		rank_pattern: Object.fromEntries(rankPattern) as Record<string, number>,
		target_modules: shortestNames(keysOf(false), adapter),
		target_parameters: orNull(keysOf(true)),
		task_type: settings.task_type ?? null,
		use_dora: layers.some(({magnitude}) => magnitude),
	};
}

const isOnExperts = ({module, depth}: LoraLayer): boolean => depth > 0 || lastPartOf(module) === 'experts';

// `q_proj` stands for every module of that name, so it will do only if the base shows that all of them are adapted.
function shortestNames(modules: string[], adapter: AdapterTensors): string[] {
	const adapted = new Set(modules);
	const others = adapter.weights.map(({name}) => moduleOf(name)).filter(module => !adapted.has(module));
	const partlyAdapted = new Set(others.flatMap(module => module.split('.')));
	const isWhole = holdsBase(adapter);
	const canShorten = (module: string): boolean => isWhole && !partlyAdapted.has(lastPartOf(module));
	return [...new Set(modules.map(module => canShorten(module) ? lastPartOf(module) : module))];
}
