// Merges an adapter into a base's state dict, so that the result computes what the two did in training.
import {sameNumbers} from '../../../core/box.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import {UserError} from '../../../core/errors.js';
import type {Expression} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {formatShape} from '../../../core/text.js';
import {narrow, pad} from '../../../core/views.js';
import {asRecord} from '../../../formats/codecs/json.js';
import {type LoraSettings, matchesModule, scaleOf, statedRank} from '../settings.js';
import {type AdapterTensors, type LoraLayer, isInLayer, moduleOf} from '../tensors.js';
import {impliedHeadModules} from './new-head.js';
import {StateDict} from './state-dict.js';
import {type LoraTarget, findTargets, noTarget, wrongBaseAdvice} from './targets.js';
import {type Replacement, type TieRequest, settleTies, untieAdapted} from './ties.js';
import {mergedBias, mergedWeight, withTokenRows} from './updates.js';

export type LoraMergeRequest = TieRequest & {
	adapter: AdapterTensors;
	settings: LoraSettings;
	/** The base's tensors under their stored names. Absent if `adapter.weights` is the whole base. */
	base?: Expression[];
	/** Further trained weights, from files beside the adapter. */
	beside: Expression[];
	loraScale: number;
};

export type WeightChange = {before: Expression; after: Expression};

/** A weight that a layer of the adapter was added to, and what the layer's product was multiplied by. */
type Update = WeightChange & {scale: number};

export type Merged = {
	/** Under the names that they have in memory. */
	tensors: Expression[];
	/** Set if the adapter trained one of two tied weights by itself. */
	isUntied: boolean;
	/** Weights of `modules_to_save` that the base lacks, or has in another size: a classifier's, for one. */
	newHead: Expression[];
	updated: Update[];
	/** The weights that the adapter brings whole, or has rows of, in the base's own shape. */
	replaced: WeightChange[];
};

export async function mergeAdapter(request: LoraMergeRequest): Promise<Merged> {
	const {weights, layers, updated} = loadBase(request);
	const replacements = replacementsOf(weights, request);
	const weightOf = (module: string): string => weights.resolve(`${module}.weight`);
	const brought = [...replacements.keys(), ...[...request.adapter.tokenRows.keys()].map(module => weightOf(module))];
	const touched = new Set([...layers.map(({module}) => weightOf(module)), ...brought]);
	const hasUntiedCopy = await settleTies(weights, {replacements, touched}, request);
	const ties = weights.tiedPairs().length;

	const originals = brought.flatMap(name => weights.get(name) ?? []);
	const newHead = replace(weights, replacements, request);
	resizeLogitsBias(weights);
	replaceTokenRows(weights, request);
	const replaced = originals.filter(before => weights.fits(before.name, before))
		.map(before => ({before, after: weights.get(before.name)!}));

	for (const target of await untieAdapted(weights, targetsIn(weights, layers, request), request)) {
		updated.push(update(weights, target, request));
	}

	const isUntied = hasUntiedCopy || weights.tiedPairs().length < ties;
	return {tensors: weights.values(), isUntied, newHead, updated, replaced};
}

// Old releases saved these constant buffers, and from_pretrained now skips them.
const obsoleteBuffer = /\.(?:(?:attn|attention|crossattention)\.(?:masked_)?bias|rotary_emb\.inv_freq|position_ids)$/;

/** The base as from_pretrained would load it, the layers that are still to be merged, and the updates of the rest. */
function loadBase(request: LoraMergeRequest): {weights: StateDict; layers: LoraLayer[]; updated: Update[]} {
	const {adapter, base, family} = request;
	if (!base || !family) {
		return {weights: new StateDict(base ?? adapter.weights, family), layers: adapter.layers, updated: []};
	}

	// Transformers 4 had a module for each expert. Layers on those are merged before the experts are fused.
	const stored = new StateDict(base);
	const loadings = family.loadings(base.map(({name}) => name));
	const isOnPart = ({module}: LoraLayer): boolean => {
		const name = `${module}.weight`;
		return loadings.get(name)?.converter !== undefined && !family.has(name);
	};

	const updated = targetsIn(stored, adapter.layers.filter(layer => isOnPart(layer)), request)
		.map(target => update(stored, {...target, isParameter: true}, request));
	const isLoaded = ({name}: Expression): boolean => family.has(name) || !obsoleteBuffer.test(name);
	const loaded = family.toMemory(stored.values(), loadings).filter(tensor => isLoaded(tensor));
	const weights = new StateDict(loaded, family);
	return {weights, layers: adapter.layers.filter(layer => !isOnPart(layer)), updated};
}

function targetsIn(
	weights: StateDict,
	layers: LoraLayer[],
	{settings, config, family}: LoraMergeRequest,
): LoraTarget[] {
	const modelType = family && config?.family;
	const textModelType = family?.languageModel.entry.type;
	const parametersOf = (module: string): Expression[] => weights.parametersOf(module);
	return findTargets(layers, {settings, modelType, textModelType, parametersOf});
}

function replacementsOf(weights: StateDict, request: LoraMergeRequest): Map<string, Replacement> {
	const {adapter, base, beside, settings} = request;
	// PEFT matches `modules_to_save` against the end of a module's name, even in the middle of a word.
	const savedModules = [...settings.modules_to_save ?? [], ...impliedHeadModules(settings.task_type)];
	const isInSavedModule = (name: string): boolean => savedModules.some(entry => name.includes(`${entry}.`));
	const replacements: Replacement[] = [
		...(base ? adapter.weights : []).map(tensor => ({tensor, isCopy: isInSavedModule(tensor.name)})),
		...adapter.copies.map(({tensor}) => ({tensor, isCopy: true})),
		...beside.map(tensor => ({tensor, isCopy: false, isBeside: true})),
	];
	return new Map(replacements.map(replacement => [weights.resolve(replacement.tensor.name), replacement]));
}

/** Loads the weights that the adapter brings whole, and returns those that make a new head. */
function replace(weights: StateDict, replacements: Map<string, Replacement>, {config}: LoraMergeRequest): Expression[] {
	const values = config?.values ?? {};
	const vocabularySizes = new Set([values['vocab_size'], asRecord(values['text_config'])['vocab_size']]);
	const newHead: Expression[] = [];
	for (const [name, {tensor, isCopy, isBeside}] of replacements) {
		const old = weights.get(name);
		const differsInRows = old !== undefined && sameNumbers(old.shape.slice(1), tensor.shape.slice(1));
		// The config is the base's, unless the user gave the trained model's.
		const isResized = differsInRows && [old, tensor].some(({shape}) => vocabularySizes.has(shape[0]));
		if (!weights.fits(name, tensor) && !isResized) {
			// A module inside the model's body cannot be new, or the base would be another model.
			const isHead = isCopy && !isInLayer(name) && (!old || differsInRows) && !name.includes('embed');
			if (!isHead && !(isBeside && !old)) {
				throw old ? misfit(tensor, old) : noTarget(tensor.name, name);
			}

			newHead.push(tensor);
		}

		weights.load(name, tensor);
	}

	return newHead;
}

/** BART and its kin have a buffer that `resize_token_embeddings` cuts, or pads with zeros. No adapter saves it. */
function resizeLogitsBias(weights: StateDict): void {
	const bias = weights.get('final_logits_bias');
	const rows = weights.get('lm_head.weight')?.shape[0];
	if (bias && rows !== undefined && rows !== bias.shape.at(-1)) {
		weights.set(bias.name, rows > bias.shape.at(-1)! ? pad(bias, -1, rows) : narrow(bias, -1, 0, rows));
	}
}

function misfit(tensor: Expression, old: Expression): UserError {
	const shapes = `is ${formatShape(tensor.shape)}, but the base's is ${formatShape(old.shape)}`;
	const message = `The adapter's ${tensor.name} ${shapes}. ${wrongBaseAdvice}`;
	return new UserError('base-mismatch', message, {tensor: old.name, shape: old.shape});
}

function replaceTokenRows(weights: StateDict, {adapter, settings}: LoraMergeRequest): void {
	const stated = settings.trainable_token_indices;
	const trained = new Map([...adapter.tokenRows].map(([module, rows]) => {
		const indices = stated instanceof Map ? [...stated].find(([key]) => matchesModule([key], module))?.[1] : stated;
		return [weights.resolve(`${module}.weight`), {rows, indices}];
	}));
	// A tied head shares the embedding's rows, and has them under its own name too, unless it was given others.
	for (const {copy, original} of weights.tiedPairs()) {
		const [own, shared] = [copy, original].map(name => trained.get(name)?.indices);
		if (trained.has(original) && (!own || sameNumbers(own, shared ?? []))) {
			trained.delete(copy);
		} else if (own) {
			weights.untie(copy);
		}
	}

	for (const [name, {rows, indices}] of trained) {
		const weight = weights.get(name);
		if (!weight) {
			throw noTarget(rows.name, name);
		}

		if (!indices) {
			const message = `${rows.name} holds trained rows, and only trainable_token_indices says which they are. `
				+ `Give the adapter_config.json with ${mention('adapterConfig')}.`;
			throw new UserError('ambiguous-adapter', message, {tensor: rows.name});
		}

		weights.set(name, withTokenRows(weight, rows, indices));
	}
}

function update(weights: StateDict, target: LoraTarget, {adapter, settings, loraScale}: LoraMergeRequest): Update {
	const {layer, weight} = target;
	requireAsStated(target, settings);
	const scale = Math.fround(scaleOf(settings, target.key, target.rank)! * loraScale);
	const adapterDtype = adapter.name === undefined || layer.up.dtype === 'F64' ? 'F32' : layer.up.dtype as FloatDtype;
	const before = weights.get(weight)!;
	const after = mergedWeight(before, target, {scale, adapterDtype});
	weights.set(weight, after);
	if (layer.bias) {
		const name = `${moduleOf(weight)}.bias`;
		const bias = weights.get(name);
		if (!bias) {
			const message = `The adapter was trained with lora_bias, but the base's layer has no ${name} to add `
				+ `${layer.bias.name} to. Such an adapter cannot be merged, by peft either: load it beside its base.`;
			throw new UserError('no-target', message, {tensor: layer.bias.name, target: name});
		}

		weights.set(name, mergedBias(bias, layer.bias, {scale, adapterDtype}));
	}

	return {before, after, scale};
}

// A config that contradicts the tensors belongs to another adapter, so its alpha cannot be trusted either.
function requireAsStated({layer, key, rank}: LoraTarget, settings: LoraSettings): void {
	const stated = statedRank(settings, key);
	const disagreements = [
		[rank !== (stated ?? rank), `gives ${key} the rank ${stated}, but its tensors have the rank ${rank}`],
		[settings.use_dora === true && !layer.magnitude, `sets use_dora, but ${key} has no lora_magnitude_vector`],
		[settings.use_dora === false && layer.magnitude, `does not set use_dora, but ${key} has DoRA's magnitudes`],
		[settings.lora_bias === true && !layer.bias, `sets lora_bias, but ${key} has no lora_B.bias`],
	] as const;
	const statement = disagreements.find(([applies]) => applies)?.[1];
	if (statement !== undefined) {
		throw new UserError('config-mismatch', `${settings.path} ${statement}.`, {path: settings.path, module: key});
	}
}
