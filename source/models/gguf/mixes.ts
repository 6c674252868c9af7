// The type that each weight is stored in. A quantisation such as Q4_K_M is a mix of types, here llama-quantize's.
import {cast} from '../../core/expression.js';
import {ggmlTypes} from '../../core/ggml-types.js';
import {type BlockType, ggmlQuantise} from '../../engine/operations/ggml-quantise.js';
import {copyOf} from '../../engine/plan.js';
import type {GgufTensor} from '../../formats/gguf/write.js';
import {commonestFloat} from '../precision.js';
import type {ModelSettings} from './settings.js';
import type {GgufWeight} from './weights.js';

type FloatType = 'F32' | 'F16' | 'BF16';

/** `fileType` is the value of `general.file_type`. A mix that `favours` layers gives some of theirs more bits. */
type Mix = {fileType: number; type: BlockType; favours?: boolean};

export const mixes: Record<string, Mix> = {
	q8_0: {fileType: 7, type: 'Q8_0'},
	q4_0: {fileType: 2, type: 'Q4_0'},
	q4_k_m: {fileType: 15, type: 'Q4_K', favours: true},
	q5_k_m: {fileType: 17, type: 'Q5_K', favours: true},
	q6_k: {fileType: 18, type: 'Q6_K'},
};

const floatFileTypes = {F32: 0, F16: 1, BF16: 32};

/** For rows that are not whole blocks of 256. */
const smallBlockTypes: Partial<Record<BlockType, BlockType>> = {Q4_K: 'Q5_0', Q5_K: 'Q5_1', Q6_K: 'Q8_0'};

type MixContext = {mix: Mix | undefined; architecture: string; settings: ModelSettings};

/** Vectors and routers are always float32. */
const isFullPrecision = ({shape, module}: GgufWeight): boolean =>
	shape.length === 1 || module.startsWith('ffn_gate_inp');

/** Without a mix, each matrix keeps its dtype. */
export function encodeWeights(weights: GgufWeight[], context: MixContext): {tensors: GgufTensor[]; fileType: number} {
	const {mix} = context;
	const head = weights.find(({module}) => module === 'output') ?? weights[0]!;
	const tensors = weights.map(weight => {
		const matrixType = mix
			? fitted(mixedType(weight, weight === head, {...context, mix}), weight)
			: floatType([weight]);
		const type = isFullPrecision(weight) ? 'F32' : matrixType;
		const isFloat = type === 'F32' || type === 'F16' || type === 'BF16';
		const segments = weight.parts.map(part => copyOf(isFloat ? cast(part, type) : ggmlQuantise(part, type)));
		return {name: weight.name, shape: weight.shape, type, segments};
	});
	const matrices = weights.filter(weight => !isFullPrecision(weight));
	return {tensors, fileType: mix?.fileType ?? floatFileTypes[floatType(matrices)]};
}

function floatType(weights: GgufWeight[]): FloatType {
	const dtype = commonestFloat(weights.flatMap(({parts}) => parts));
	return dtype === 'F16' || dtype === 'BF16' ? dtype : 'F32';
}

function mixedType({module, layer = 0}: GgufWeight, isHead: boolean, context: MixContext & {mix: Mix}): BlockType {
	const {mix: {type, favours}, architecture, settings} = context;
	const {num_hidden_layers: layers, experts} = settings;
	const isValue = module === 'attn_v' || module === 'attn_qkv';
	if (isHead) {
		return type === 'Q8_0' ? type : 'Q6_K';
	}

	if (experts === 8 && (isValue || module === 'attn_k')) {
		return 'Q8_0';
	}

	if (favours && (isValue || module.startsWith('ffn_down')) && isFavoured(layer, layers)) {
		return 'Q6_K';
	}

	// In the 70B models many heads share each value, so its bits cost little.
	const hasGroups = settings.num_key_value_heads < settings.num_attention_heads;
	const is70B = layers === 80 && (architecture === 'qwen2' || (architecture === 'llama' && hasGroups));
	const isRaised = (is70B && isValue) || (experts === 8 && module === 'attn_output');
	return type === 'Q4_K' && isRaised ? 'Q5_K' : type;
}

/** The first and last eighth of the layers, and every third between them. */
function isFavoured(layer: number, layers: number): boolean {
	const eighth = Math.floor(layers / 8);
	return layer < eighth || layer >= Math.floor(7 * layers / 8) || (layer - eighth) % 3 === 2;
}

function fitted(type: BlockType, {shape}: GgufWeight): BlockType | 'F16' {
	const fitting = [type, smallBlockTypes[type] ?? type].find(each => shape.at(-1)! % ggmlTypes[each].values === 0);
	return fitting ?? 'F16';
}
