// The rotary embedding, as llama.cpp wants it described: by metadata, or by a tensor with a factor for each frequency.
import {UserError} from '../../core/errors.js';
import {type GgufTensor, type GgufMetadata, bytesOfNumbers, f32, string, u32} from '../../formats/gguf/write.js';
import type {GgufFamily} from './families.js';
import {type RopeSettings, type ModelSettings, wrongInLlamaCpp} from './settings.js';

/** `shortContext` is the length up to which LongRoPE takes its short factors. */
type Described = {metadata: GgufMetadata; tensors: GgufTensor[]; shortContext?: number};

/** `dimensions` is how many values of a head are rotated, and `original` the context before it was extended. */
type Scaling = {rope: RopeSettings; dimensions: number; context: number; original: number};

const scalings: Record<string, (scaling: Scaling) => Partial<Described>> = {
	default: () => ({}),
	// It changes nothing within the context that the file states.
	dynamic: () => ({}),
	linear: ({rope}) => ({
		metadata: {'rope.scaling.type': string('linear'), 'rope.scaling.factor': f32(required(rope, 'factor'))},
	}),
	yarn,
	llama3,
	longrope,
};

export function describeRope({architecture, ropes}: GgufFamily, settings: ModelSettings): Described {
	const {rope, head_dim: headSize, max_position_embeddings: context} = settings;
	const isPhi = architecture === 'phi3';
	// Early configs of Phi-3 had other names for LongRoPE.
	const type = isPhi && ['su', 'yarn'].includes(rope.rope_type) ? 'longrope' : rope.rope_type;
	if (type !== 'default' && !ropes.includes(type)) {
		throw wrongInLlamaCpp('rope_type', type, `does not scale the rope of ${architecture} in that way`);
	}

	const fraction = rope.partial_rotary_factor ?? settings.partial_rotary_factor;
	if (fraction !== 1 && !isPhi) {
		throw wrongInLlamaCpp('partial_rotary_factor', fraction, `rotates the whole of each head of ${architecture}`);
	}

	const dimensions = Math.floor(headSize * fraction);
	const original = settings.original_max_position_embeddings ?? rope.original_max_position_embeddings ?? context;
	const {metadata, tensors = [], shortContext} = scalings[type]!({rope, dimensions, context, original});
	return {
		metadata: {'rope.dimension_count': u32(dimensions), 'rope.freq_base': f32(rope.rope_theta), ...metadata},
		tensors,
		shortContext,
	};
}

function yarn({rope, context, original}: Scaling): Partial<Described> {
	const assumed = {beta_fast: 32, beta_slow: 1, truncate: true};
	for (const [setting, value] of Object.entries(assumed)) {
		if ((rope[setting] ?? value) !== value) {
			throw wrongInLlamaCpp(setting, rope[setting], `runs YaRN with ${value}`);
		}
	}

	const factor = rope.factor ?? (context / original);
	if (factor < 1) {
		throw wrongInLlamaCpp('factor', factor, 'uses YaRN only to extend the context');
	}

	// The attention factor is stated as a multiple of the usual one, which llama.cpp always applies.
	const usual = (weight: unknown = 1): number => 1 + (0.1 * Number(weight) * Math.log(factor));
	const {mscale, mscale_all_dim: overall} = rope;
	const attention = rope.attention_factor ?? (mscale && overall ? usual(mscale) / usual(overall) : undefined);
	return {
		metadata: {
			'rope.scaling.type': string('yarn'),
			'rope.scaling.factor': f32(factor),
			'rope.scaling.original_context_length': u32(original),
			'rope.scaling.attn_factor': f32(attention && (attention / usual())),
		},
	};
}

function llama3({rope, dimensions, original}: Scaling): Partial<Described> {
	const factor = required(rope, 'factor');
	const [low, high] = [required(rope, 'low_freq_factor'), required(rope, 'high_freq_factor')];
	const factors = Array.from({length: dimensions / 2}, (_, index) => {
		const turns = original / (2 * Math.PI * (rope.rope_theta ** (2 * index / dimensions)));
		const unscaled = turns >= high ? 1 : Math.max(0, (turns - low) / (high - low));
		return 1 / (((1 - unscaled) / factor) + unscaled);
	});
	return {tensors: [vector('rope_freqs.weight', factors)]};
}

function longrope({rope, dimensions, context, original}: Scaling): Partial<Described> {
	const factor = rope.factor ?? (context / original);
	const usual = factor > 1 ? Math.sqrt(1 + (Math.log(factor) / Math.log(original))) : 1;
	const tensors = (['long', 'short'] as const).map(range => {
		const setting = `${range}_factor` as const;
		const factors = required(rope, setting);
		if (factors.length !== dimensions / 2) {
			const message = `config.json has ${factors.length} values in ${setting}, but needs ${dimensions / 2}.`;
			throw new UserError('config-mismatch', message, {setting});
		}

		return vector(`rope_factors_${range}.weight`, factors);
	});
	const metadata = {'rope.scaling.attn_factor': f32(rope.attention_factor ?? usual)};
	return {metadata, tensors, shortContext: original < context ? original : undefined};
}

function required<Key extends string>(rope: RopeSettings, setting: Key): NonNullable<RopeSettings[Key]> {
	const value = rope[setting];
	if (value === undefined || value === null) {
		const message = `config.json has rope of type ${rope.rope_type}, but no ${setting}.`;
		throw new UserError('config-mismatch', message, {setting});
	}

	return value;
}

function vector(name: string, values: number[]): GgufTensor {
	const data = bytesOfNumbers(Float32Array.from(values));
	return {name, type: 'F32', shape: [values.length], segments: [{kind: 'bytes', data}]};
}
