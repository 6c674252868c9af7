// How a change of dtype goes: which weights it must leave alone, and how to round the others only once.
import {volume} from '../core/box.js';
import {type FloatDtype, isFloat, isQuantised} from '../core/dtypes.js';
import {type Expression, cast, isStored, isView, named} from '../core/expression.js';
import type {Family} from './transformers/index.js';

const quantisedName = /\.(?:qweight|qzeros|absmax|quant_map|SCB|weight_packed)$|_blocks$/;
const scaleName = /(?:scale|amax|absmax|quant_map|SCB)[^.]*$/;
// These decide which experts a token goes to, by differences that bfloat16 cannot hold.
const routerBiasName = /(?:^|\.)(?:e_score_correction_bias|expert_bias)$/;

const holdsCodes = (tensor: Expression): boolean => isStored(tensor) && tensor.holdsCodes === true;

export const isScale = ({name}: Expression): boolean => scaleName.test(name);

export const isDequantised = (tensor: Expression): boolean =>
	'operation' in tensor && tensor.operation === 'dequantise';

export function isQuantisedWeight(tensor: Expression): boolean {
	const {name, dtype, shape} = tensor;
	const isIntegerMatrix = (dtype === 'I8' || dtype === 'U8') && shape.length > 1 && name.endsWith('.weight');
	return isQuantised(dtype) || isIntegerMatrix || holdsCodes(tensor) || quantisedName.test(name);
}

/** The names of the float tensors that keep their dtype when the others are cast to `dtype`. */
export function findUncast(model: {tensors: Expression[]; family?: Family}, dtype: FloatDtype): Set<string> {
	const {tensors, family} = model;
	const floats = tensors.filter(tensor => isFloat(tensor.dtype) && tensor.dtype !== dtype);
	const isQuantisedModel = tensors.some(tensor => isQuantisedWeight(tensor));
	const scales = isQuantisedModel ? floats.filter(each => holdsCodes(each) || isScale(each)) : [];
	const singles = floats.filter(tensor => tensor.dtype === 'F32').map(({name}) => name);
	const staysFloat32 = family?.float32Test(dtype);
	const loadings = family?.loadings(singles);
	const kept = singles.filter(name => routerBiasName.test(name) || staysFloat32?.(loadings!.get(name)!.name));
	return new Set([...scales.map(({name}) => name), ...kept]);
}

/** The float dtype that most elements have. */
export function commonestFloat(tensors: Expression[]): FloatDtype | undefined {
	const elements = new Map<FloatDtype, number>();
	for (const {dtype, shape} of tensors) {
		if (isFloat(dtype)) {
			elements.set(dtype, (elements.get(dtype) ?? 0) + volume(shape));
		}
	}

	return [...elements].toSorted(([, a], [, b]) => b - a)[0]?.[0];
}

/** The narrowest dtype that holds every value of these. */
export function widestFloat(dtypes: FloatDtype[]): FloatDtype {
	const distinct = new Set(dtypes);
	// Neither of bfloat16 and float16 holds the other.
	return distinct.size === 1 ? dtypes[0]! : (distinct.has('F64') ? 'F64' : 'F32');
}

/**
A weight that is computed, as in a merge, without its roundings to half precision: it is in float32 throughout.
What is cast or averaged afterwards is then rounded only once.
*/
export const unrounded = (tensor: Expression): Expression => isStored(tensor) ? tensor : inFloat32(tensor);

// Each expert is a view of all the experts of its layer, which must not be gone through again for each.
const widenedInputs = new WeakMap<Expression[], Expression[]>();

function inFloat32(tensor: Expression): Expression {
	if (tensor.dtype !== 'BF16' && tensor.dtype !== 'F16') {
		return tensor;
	}

	// An adapter was trained on the decoded base as that is rounded.
	if (isStored(tensor) || isDequantised(tensor)) {
		return cast(tensor, 'F32');
	}

	const inputs = widenedInputs.get(tensor.inputs) ?? tensor.inputs.map(input => inFloat32(input));
	widenedInputs.set(tensor.inputs, inputs);
	if (!isView(tensor) && tensor.operation === 'cast') {
		return named(cast(inputs[0]!, 'F32'), tensor.name);
	}

	return {...tensor, dtype: 'F32', inputs, ...'updateDtype' in tensor && {updateDtype: 'F32'}};
}
