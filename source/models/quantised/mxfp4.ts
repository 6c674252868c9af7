// The experts of gpt-oss: E2M1 codes, with a power of two for each 32.
import {reshape, transpose} from '../../core/views.js';
import {dequantise} from '../../engine/operations/dequantise.js';
import {type SchemeReader, blockWithin, requireDtype, scalesFor, undecodable} from './parts.js';

const blockLength = 32;

export const readMxfp4: SchemeReader = (blocks, parts) => {
	if (!blocks.name.endsWith('_blocks')) {
		return undefined;
	}

	const name = blocks.name.slice(0, -'_blocks'.length);
	if (requireDtype(blocks, 'U8').shape.length !== 4 || blocks.shape[3] !== blockLength / 2) {
		throw undecodable(`${blocks.name} is not [experts, rows, blocks, 16], as MXFP4 is`, {tensor: blocks.name});
	}

	const [experts, rows, count] = blocks.shape as [number, number, number];
	const shape = [experts, rows, count * blockLength];
	const block = blockWithin(shape, [1, blockLength]);
	const scales = scalesFor(requireDtype(parts.require(`${name}_scales`, blocks), 'U8', 'F8_E8M0'), shape, block);
	const codes = reshape(blocks, [experts, rows, count * blockLength / 2]);
	// A plain model has each expert as [in, out].
	return {decode: to => transpose(dequantise({name, shape, codes, code: 'e2m1', block, scales}, to), 1, 2)};
};
