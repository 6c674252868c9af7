import type {Tensor} from '../../core/checkpoint.js';
import {isFloat} from '../../core/dtypes.js';

const isColumn = ({dtype, shape}: Tensor): boolean => shape.length === 2 && shape[1] === 1 && isFloat(dtype);

/** FSDP shards only floats, so bitsandbytes can label its 4-bit codes as a column of those. Its scales give it away. */
export function withCodesMarked(weights: Tensor[]): Tensor[] {
	if (!weights.some(weight => isColumn(weight))) {
		return weights;
	}

	const names = new Set(weights.map(({name}) => name));
	const hasScales = ({name}: Tensor): boolean => names.has(`${name}.absmax`) || names.has(`${name}.quant_map`);
	// A weight that has lost its scales is known by the same weight of another layer.
	const kindOf = ({name}: Tensor): string => name.replaceAll(/\.\d+(?=\.)/g, '');
	const kinds = new Set(weights.filter(each => isColumn(each) && hasScales(each)).map(each => kindOf(each)));
	return weights.map(each => isColumn(each) && kinds.has(kindOf(each)) ? {...each, holdsCodes: true} : each);
}
