import type {Buffer} from 'node:buffer';
import {volume} from '../../checkpoint/box.js';
import {type Dtype, widthOf} from '../../checkpoint/dtypes.js';
import type {Tensor} from '../../checkpoint/model.js';
import {piecesOf} from '../../checkpoint/pieces.js';
import {fileOfRegion, regionAt} from '../../checkpoint/file-table.js';
import {openChunk} from '../../codecs/torch/chunk.js';
import {withByteSource} from '../../storage/byte-source.js';

const decoders: Partial<Record<Dtype, (bytes: Buffer) => number>> = {
	F64: bytes => bytes.readDoubleLE(),
	F32: bytes => bytes.readFloatLE(),
	I64: bytes => Number(bytes.readBigInt64LE()),
	I32: bytes => bytes.readInt32LE(),
};

/** The value of a one-element tensor, such as a step counter. */
export function readScalar(tensor: Tensor): number | undefined {
	const decode = decoders[tensor.dtype];
	const [piece] = decode && volume(tensor.shape) === 1 ? piecesOf(tensor) : [];
	if (!piece) {
		return undefined;
	}

	const region = regionAt(tensor.fileTable, piece.region);
	return withByteSource({path: fileOfRegion(tensor.fileTable, piece.region).path, size: region.length}, source => {
		const offset = region.kind === 'archive' ? openChunk(source).tensor?.offset : piece.offset;
		return offset === undefined ? undefined : decode!(source.read(offset, widthOf(tensor.dtype)));
	}, region.offset);
}
