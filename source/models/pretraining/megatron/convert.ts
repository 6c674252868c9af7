import type {AllowOptions} from '../../../core/allow.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, named} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import {type Model, withWarnings} from '../../model.js';
import {type Architecture, type ModelType, architectureOf, unsupportedConfig} from '../architecture.js';
import {type Converted, fromTransformers, refuseVariants, toTransformers, withoutMtp} from '../rules.js';
import {deriveConfig, describeIgnoredFactor, requireAgreement} from './config.js';
import {hasMegatronLayout} from './files.js';
import {modelFlags, releaseNote} from './flags.js';
import {stackLayers, unstackLayers} from './layers.js';
import {layerPrefix, layerRules, megatronVariants, mlpNorm, modelRules, otherNormNames} from './rules.js';
import {type MegatronSettings, readMegatronSettings} from './settings.js';
import {refuseTokenDropping, requireSupportedSettings} from './supported-settings.js';
import {tokenIdsOf, withTokenizerAtTop} from './tokenizer.js';
import {derivedVocabulary, withGivenVocabulary, withRows} from './vocabulary.js';

const families: ModelType[] = ['llama', 'mistral', 'qwen2', 'qwen3', 'qwen3_moe', 'mixtral'];

/** Without `given`, the config is derived from the checkpoint's settings. */
export async function fromMegatron(
	checkpoint: OpenCheckpoint,
	stored: Model,
	given: Config | undefined,
	options: AllowOptions,
): Promise<Converted> {
	if (!hasMegatronLayout(checkpoint)) {
		const message = `${checkpoint.path} has no metadata.json that names torch_dist. Megatron's other formats, `
			+ 'torch_dcp and fsdp_dtensor, lay the weights out differently, and ckptop does not convert them.';
		throw new UserError('unsupported-layout', message, {path: checkpoint.path});
	}

	const warnings = [...stored.warnings];
	const weights = withoutMtp(stored.tensors, name => name.startsWith('mtp.'), warnings);
	refuseVariants(weights, megatronVariants);
	const settings = await readMegatronSettings(checkpoint);
	if (settings) {
		requireSupportedSettings(settings);
		warnings.push(...refuseTokenDropping(settings, options));
	}

	const unconverted = {...stored, files: withTokenizerAtTop(stored.files, settings), warnings};
	const model = given
		? withGivenConfig({...unconverted, config: given}, settings, options)
		: withDerivedConfig(unconverted, settings);
	const architecture = megatronArchitecture(model.config!);
	const mapping = {
		model: modelRules,
		layer: [...layerRules, ...otherNormNames],
		layerPrefix,
		hasInterleavedRope: settings?.['rotary_interleaved'] === true,
	};
	const perLayer = unstackLayers(withRows(weights, architecture.vocab_size), architecture.num_hidden_layers);
	const {tensors, equalities} = toTransformers(perLayer, mapping, architecture);
	return {model: {...model, tensors}, equalities};
}

/** `tensors` are a transformers model's, without a tied head. `flags` make Megatron build that model. */
export function toMegatron(
	tensors: Expression[],
	config: Config,
): {tensors: Expression[]; flags: string[]; note: string} {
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
	return {tensors: areLayersAlike ? stackLayers(perLayer) : perLayer, flags, note: releaseNote(architecture)};
}

function megatronArchitecture(config: Config): Architecture {
	const architecture = architectureOf(config, 'Megatron', families);
	// The qwen families give the window to some layers only.
	if (architecture.sliding_window !== null && architecture.model_type.startsWith('qwen')) {
		throw unsupportedConfig('use_sliding_window', true, 'Megatron');
	}

	return architecture;
}

function withGivenConfig(model: Model, settings: MegatronSettings | undefined, options: AllowOptions): Model {
	if (!settings) {
		return withWarnings(model, ['The checkpoint has neither args nor run_config.yaml, so only the shapes could be '
			+ 'checked. Settings such as rotary_interleaved and apply_layernorm_1p are taken to be off.']);
	}

	const warnings = requireAgreement(megatronArchitecture(model.config!), settings, options);
	return withGivenVocabulary(withWarnings(model, warnings), settings, options);
}

function withDerivedConfig(model: Model, settings: MegatronSettings | undefined): Model {
	if (!settings) {
		const message = 'The checkpoint has neither args nor run_config.yaml to derive a config from. '
			+ `Give the model's config with ${mention('config')}.`;
		throw new UserError('config-needed', message);
	}

	const tokenIds = tokenIdsOf(model.files, settings);
	const config = deriveConfig(settings, derivedVocabulary(model, settings), tokenIds);
	const noEnd = 'The save has no tokenizer that names an end token. Set eos_token_id in config.json, or give the '
		+ `model's config and tokenizer with ${mention('config')}. Otherwise generation will not stop.`;
	const warnings = [describeIgnoredFactor(settings), tokenIds.eos_token_id === null ? noEnd : undefined];
	return withWarnings({...model, config}, warnings.filter(warning => warning !== undefined));
}
