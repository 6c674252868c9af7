// The quant_method `fp8` of DeepSeek, Qwen and transformers, and Meta's `fbgemm_fp8`.
import * as v from 'valibot';
import {dequantise} from '../../engine/operations/dequantise.js';
import {type SchemeReader, blockWithin, gridOf, hasShape, positiveCount, scalesFor, undecodable} from './parts.js';
import type {Stated} from './scheme.js';

const blockSchema = v.nullish(v.strictTuple([positiveCount, positiveCount]));

export function fp8Reader({weight_block_size: stated}: Stated): SchemeReader {
	if (!v.is(blockSchema, stated)) {
		throw undecodable('the weight_block_size in config.json is not two positive numbers');
	}

	return (codes, parts) => {
		const {name, dtype, shape} = codes;
		if (dtype !== 'F8_E4M3' || shape.length < 2) {
			return undefined;
		}

		// Despite its name, `weight_scale_inv` is multiplied by too.
		const stored = parts.take(`${name}_scale`) ?? parts.require(`${name}_scale_inv`, codes);
		// The grid cannot tell the block: 192 rows have two scales, for 128 rows and for 64.
		const [whole, row] = [shape.slice(-2), [1, shape.at(-1)!]].map(each => blockWithin(shape, each));
		const byRow = hasShape(stored, gridOf(shape, row!)) ? row! : whole!;
		const block = stated ? blockWithin(shape, stated) : byRow;
		const scales = scalesFor(stored, shape, block);
		return {decode: to => dequantise({name, shape, codes, code: 'e4m3', block, scales}, to)};
	};
}
