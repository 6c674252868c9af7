import type {Tensor} from '../../core/checkpoint.js';
import {isFloat} from '../../core/dtypes.js';

const isColumn = ({dtype, shape}: Tensor): boolean => shape.length === 2 && shape[1] === 1 && isFloat(dtype);

/** FSDP shards only floats, so bitsandbytes can label its 4-bit codes as a column of those. Its scales give it away. */
export function withCodesMarked(weights: Tensor[]): Tensor[] {
	if (!weights.some(weight => isColumn(weight))) {
		return weights;
	}

	const names = new Set(weights.map(({name}) => name));
	const holdsCodes = (weight: Tensor): boolean =>
		isColumn(weight) && (names.has(`${weight.name}.absmax`) || names.has(`${weight.name}.quant_map`));
	return weights.map(weight => holdsCodes(weight) ? {...weight, holdsCodes: true} : weight);
}
