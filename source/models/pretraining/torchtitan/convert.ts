// Torchtitan saves no config, so one must be given. The tensors still show the family, which it must agree with.
import {type AllowOptions, refuseUnlessAllowed} from '../../../core/allow.js';
import {indices} from '../../../core/box.js';
import {UserError} from '../../../core/errors.js';
import {type Expression, named, zeros} from '../../../core/expression.js';
import {mention} from '../../../core/mentions.js';
import type {OpenCheckpoint} from '../../../formats/format.js';
import type {Config} from '../../../formats/hf/config.js';
import type {Model} from '../../model.js';
import {type Architecture, architectureOf, unsupportedConfig} from '../architecture.js';
import {type TitanRelease, titanReleaseOf} from '../recognise.js';
import {
	type Converted, type Equality, fromTransformers, refuseVariants, toTransformers, untiedHead, withoutMtp,
} from '../rules.js';
import {embeddingName} from '../shapes.js';
import {findRopeDifference} from './rope.js';
import {type TitanFamily, mappingOf, releases, titanVariants} from './rules.js';

const families: TitanFamily[] = ['llama', 'qwen3', 'qwen3_moe', 'deepseek_v3'];

/** Tables and counters that the model computes anew. Early releases saved them. */
const recomputedBuffer = /^(?:freqs_cis|rope_cache)$|\.tokens_per_expert(?:_E)?$/;
const expertBias = /\.expert_bias(?:_E)?$/;
const head = /^(?:output|lm_head)\.weight$/;

export function fromTorchtitan(
	checkpoint: OpenCheckpoint,
	model: Model,
	config: Config | undefined,
	options: AllowOptions & {dropExpertBias?: boolean},
): Converted {
	const stored = model.tensors;
	refuseVariants(stored, titanVariants);
	const family = familyOf(stored);
	if (!config) {
		const message = `${checkpoint.path} has torchtitan's names, which transformers cannot load, and torchtitan `
			+ `saves no config to convert them by. Give the model's config.json with ${mention('config')}.`;
		throw new UserError('config-needed', message, {path: checkpoint.path});
	}

	if (config.family !== family) {
		const message = `The weights are torchtitan's ${family}, but config.json has model_type ${config.family}.`;
		throw new UserError('config-mismatch', message, {setting: 'model_type', expected: family});
	}

	const architecture = titanArchitecture(config);
	const warnings = [...model.warnings];
	const weights = withoutMtp(stored, name => name.startsWith('mtp_layers.'), warnings);
	const biases = new Set(family === 'qwen3_moe' ? weights.filter(({name}) => expertBias.test(name)) : []);
	const copiedHead = architecture.tie_word_embeddings ? weights.find(({name}) => head.test(name)) : undefined;
	const mapped = weights
		.filter(tensor => tensor !== copiedHead && !biases.has(tensor) && !recomputedBuffer.test(tensor.name));

	const {tensors, equalities} = toTransformers(mapped, mappingOf(family, Object.values(releases)), architecture);
	if (copiedHead) {
		const embedding = mapped.find(({name}) => name === 'tok_embeddings.weight')!;
		equalities.push({pair: [embedding, copiedHead], refusal: untiedHead(embedding.name, copiedHead.name)});
	}

	warnings.push(...checkTrainedRope(checkpoint, architecture, options));
	if (!options.dropExpertBias) {
		equalities.push(...[...biases].map(bias => zeroBias(bias)));
	} else if (biases.size > 0) {
		warnings.push('Left out the routers\' expert_bias, so the result may pick other experts than the run did.');
	}

	return {model: {...model, tensors, warnings}, equalities};
}

/** `tensors` are a transformers model's, without a tied head. */
export function toTorchtitan(
	tensors: Expression[],
	config: Config,
	releaseName: TitanRelease,
): {tensors: Expression[]; warnings: string[]} {
	const architecture = titanArchitecture(config);
	const {model_type: family, num_hidden_layers: layers, mlp_only_layers: denseLayers} = architecture;
	const release = releases[releaseName];
	const rope = findRopeDifference(architecture, releaseName);
	const warnings = rope ? [`${rope.statement} Set the config's values in the run's model flavour.`] : [];
	// DeepSeek publishes its layer for multi-token prediction as one more layer, which transformers ignores.
	const mtpLayer = `model.layers.${layers}.`;
	const hasMtp = tensors.some(({name}) => name === `${mtpLayer}eh_proj.weight`);
	const weights = withoutMtp(tensors, name => hasMtp && name.startsWith(mtpLayer), warnings);
	const converted = fromTransformers(weights, mappingOf(family as TitanFamily, [release]), architecture);

	if (architecture.tie_word_embeddings) {
		const [headKey] = release.model.find(([packedName]) => head.test(packedName))!;
		converted.push(named(weights.find(({name}) => name === embeddingName)!, headKey));
	}

	if (family === 'qwen3_moe' && releaseName !== 'torchtitan-0.4') {
		for (const layer of indices(layers).filter(each => !denseLayers.includes(each))) {
			const name = `layers.${layer}.${release.expertBias}`;
			converted.push(zeros({name, dtype: 'F32', shape: [architecture.num_local_experts]}));
		}
	}

	return {tensors: converted, warnings};
}

function titanArchitecture(config: Config): Architecture {
	const architecture = architectureOf(config, 'torchtitan', families);
	if (architecture.model_type === 'deepseek_v3' && !architecture.rope_interleave) {
		throw unsupportedConfig('rope_interleave', false, 'torchtitan');
	}

	if (architecture.sliding_window !== null) {
		throw unsupportedConfig('use_sliding_window', true, 'torchtitan');
	}

	return architecture;
}

function familyOf(tensors: Expression[]): TitanFamily {
	const has = (part: string): boolean => tensors.some(({name}) => name.includes(part));
	if (has('.attention.wkv_a.')) {
		return 'deepseek_v3';
	}

	if (has('.attention.q_norm.')) {
		return has('.router.') ? 'qwen3_moe' : 'qwen3';
	}

	refuseVariants(tensors, [[/\.router\./, 'experts without QK norms, as in llama4']]);
	return 'llama';
}

function checkTrainedRope(
	{format, weights}: OpenCheckpoint,
	architecture: Architecture,
	options: AllowOptions,
): string[] {
	const difference = findRopeDifference(architecture, titanReleaseOf(weights));
	// Meta's own Llama files have the names of 0.2 too. So has 0.1, which saved its table and did not scale it.
	const isKnownRelease = format === 'dcp' && !weights.some(({name}) => name === 'freqs_cis');
	if (difference?.isByDefault && isKnownRelease) {
		const refusal = new UserError('config-mismatch', difference.statement, {setting: 'rope_parameters'});
		return [refuseUnlessAllowed(refusal, options)];
	}

	return difference && isKnownRelease ? [`${difference.statement} Check that the run and the config agree.`] : [];
}

function zeroBias(bias: Expression): Equality {
	const message = `${bias.name} is not zero. It steers the router, and transformers' qwen3_moe has no such bias, `
		+ `so the result would pick other experts. ${mention('dropExpertBias')} converts the model all the same.`;
	return {pair: [bias, zeros(bias)], refusal: new UserError('unsupported-layout', message, {tensor: bias.name})};
}
