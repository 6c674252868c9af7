import {UserError} from '../../../core/errors.js';
import {type Expression, named} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import {grouped} from '../../../core/text.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import {roleOfModelFile} from '../../../saves/inventory/model-files.js';
import type {AccompanyingFile, Model} from '../../model.js';
import {type Architecture, type ModelType, architectureOf, unsupportedConfig} from '../architecture.js';
import {type Converted, fromTransformers, refuseVariants, toTransformers, withoutMtp} from '../rules.js';
import {deriveConfig, requireAgreement} from './config.js';
import {hasMegatronLayout} from './files.js';
import {modelFlags} from './flags.js';
import {stackLayers, unstackLayers} from './layers.js';
import {layerPrefix, layerRules, megatronVariants, mlpNorm, modelRules, otherNormNames} from './rules.js';
import {type MegatronSettings, readMegatronSettings} from './settings.js';
import {requireSupportedSettings} from './supported-settings.js';
import {storedRows, withRows} from './vocabulary.js';

const families: ModelType[] = ['llama', 'mistral', 'qwen2', 'qwen3', 'qwen3_moe', 'mixtral'];

/** Without `given`, the config is derived from the checkpoint's settings. */
export async function fromMegatron(checkpoint: OpenCheckpoint, model: Model, given?: Config): Promise<Converted> {
	if (!hasMegatronLayout(checkpoint)) {
		const message = `${checkpoint.path} has no metadata.json that names torch_dist. Megatron's other formats, `
			+ 'torch_dcp and fsdp_dtensor, lay the weights out differently, and ckptop does not convert them.';
		throw new UserError('unsupported-layout', message, {path: checkpoint.path});
	}

	const warnings = [...model.warnings];
	const weights = withoutMtp(model.tensors, name => name.startsWith('mtp.'), warnings);
	refuseVariants(weights, megatronVariants);
	const settings = await readMegatronSettings(checkpoint);
	if (settings) {
		requireSupportedSettings(settings);
	}

	const rows = storedRows(weights);
	const config = given ?? derivedConfig(settings, rows, warnings);
	const architecture = megatronArchitecture(config);
	if (settings) {
		requireAgreement(architecture, settings);
		warnings.push(...vocabularyWarnings(architecture.vocab_size, settings, rows));
	} else {
		warnings.push('The checkpoint has neither args nor run_config.yaml, so only the shapes could be checked. '
			+ 'Settings such as rotary_interleaved and apply_layernorm_1p are taken to be off.');
	}

	const mapping = {
		model: modelRules,
		layer: [...layerRules, ...otherNormNames],
		layerPrefix,
		hasInterleavedRope: settings?.['rotary_interleaved'] === true,
	};
	const perLayer = unstackLayers(withRows(weights, architecture.vocab_size), architecture.num_hidden_layers);
	const {tensors, equalities} = toTransformers(perLayer, mapping, architecture);
	const files = withTokenizerAtTop(model.files, settings);
	return {model: {...model, tensors, config, files, warnings}, equalities};
}

/** Megatron saves the tokenizer in a folder, and transformers looks for it beside the weights. */
function withTokenizerAtTop(files: AccompanyingFile[], settings: MegatronSettings | undefined): AccompanyingFile[] {
	const folder = 'tokenizer/';
	const others = files.filter(({name}) => !name.startsWith(folder));
	if (others.some(({name}) => roleOfModelFile(name) === 'tokenizer')) {
		return others;
	}

	// This kind is saved as tokenizer.json too, but in a format that transformers cannot read.
	if (settings?.['tokenizer_type'] === 'TikTokenizer') {
		return files;
	}

	return files.map(file => file.name.startsWith(folder) ? {...file, name: file.name.slice(folder.length)} : file);
}

/** `tensors` are a transformers model's, without a tied head. `flags` make Megatron build that model. */
export function toMegatron(tensors: Expression[], config: Config): {tensors: Expression[]; flags: string[]} {
	const architecture = megatronArchitecture(config);
	const {num_hidden_layers: layers, mlp_only_layers: denseLayers} = architecture;
	const flags = modelFlags(architecture);
	const mapping = {model: modelRules, layer: layerRules, layerPrefix, hasInterleavedRope: false};
	const converted = fromTransformers(tensors, mapping, architecture);

	// With the norm under both of its names, either layer spec finds it.
	const routedLayers = new Set(converted.flatMap(({name}) => /^.+\.(?=mlp\.router\.)/.exec(name) ?? []));
	const norms = converted
		.filter(({name}) => routedLayers.has(name.replace(mlpNorm.usual, '')))
		.map(norm => named(norm, norm.name.replace(mlpNorm.usual, mlpNorm.beforeExperts)));

	const perLayer = [...converted, ...norms];
	const areLayersAlike = denseLayers.length === 0 || denseLayers.length === layers;
	return {tensors: areLayersAlike ? stackLayers(perLayer) : perLayer, flags};
}

function megatronArchitecture(config: Config): Architecture {
	const architecture = architectureOf(config, 'Megatron', families);
	// The qwen families give the window to some layers only.
	if (architecture.sliding_window !== null && architecture.model_type.startsWith('qwen')) {
		throw unsupportedConfig('use_sliding_window', true, 'Megatron');
	}

	return architecture;
}

function derivedConfig(settings: MegatronSettings | undefined, rows: number, warnings: string[]): Config {
	if (!settings) {
		const message = 'The checkpoint has neither args nor run_config.yaml to derive a config from. '
			+ `Give the model's config with ${mention('config')}.`;
		throw new UserError('config-needed', message);
	}

	const {vocab_size: vocabulary} = settings;
	const isRecorded = typeof vocabulary === 'number';
	if (!isRecorded) {
		warnings.push(`The checkpoint does not record vocab_size, so all ${grouped(rows)} rows of the embedding `
			+ 'are kept, with any padding.');
	}

	warnings.push('Megatron records no token ids. Set eos_token_id in config.json, or generation will not stop.');
	return deriveConfig(settings, isRecorded ? vocabulary : rows);
}

// The config's vocabulary wins, since Megatron may know only the padded one. Say so if it cuts off more than padding.
function vocabularyWarnings(vocabulary: number, settings: MegatronSettings, rows: number): string[] {
	const multiple = Number(settings['make_vocab_size_divisible_by']) * Number(settings['tensor_model_parallel_size']);
	const fewestTrained = Math.min(rows, Number(settings['vocab_size'] ?? rows - multiple + 1));
	if (vocabulary < fewestTrained) {
		return [`config.json has vocab_size ${grouped(vocabulary)}, but the model was trained with at least `
			+ `${grouped(fewestTrained)} tokens. The rows of the rest are left out.`];
	}

	return [];
}
