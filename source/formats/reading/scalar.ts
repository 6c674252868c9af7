import {Buffer} from 'node:buffer';
import {crc32} from 'node:zlib';
import {span, volume} from '../../core/box.js';
import {type Dtype, widthOf} from '../../core/dtypes.js';
import {fileOfRegion, regionAt} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {bytesOf, piecesOf} from '../../core/pieces.js';
import {type Value, asNumber} from '../codecs/pickle/values.js';
import {openChunk} from '../codecs/torch/chunk.js';
import {type ByteSource, withByteSource} from '../../storage/byte-source.js';
import type {Leaf} from '../format.js';
import {numpyScalarOf} from '../codecs/numpy.js';

const decoders: Partial<Record<Dtype, (bytes: Buffer) => number>> = {
	F64: bytes => bytes.readDoubleLE(),
	F32: bytes => bytes.readFloatLE(),
	BF16: bytes => Buffer.from([0, 0, ...bytes]).readFloatLE(),
	I64: bytes => Number(bytes.readBigInt64LE()),
	I32: bytes => bytes.readInt32LE(),
};

/** The number that a leaf holds, be it a Python number, a NumPy scalar or a tensor of one element. */
export function numberOf({tensor, value}: Pick<Leaf, 'tensor' | 'value'>): number | undefined {
	if (tensor) {
		return readScalar(tensor);
	}

	const pickled = value();
	return asNumber(pickled) ?? numpyScalar(pickled);
}

/** The value of a one-element tensor, such as a step counter. Undefined if it has a wrong CRC. */
export function readScalar(tensor: Tensor): number | undefined {
	const decode = decoders[tensor.dtype];
	const bytes = decode && volume(tensor.shape) === 1 ? readSmallTensor(tensor) : undefined;
	return bytes && decode!(bytes);
}

/** The bytes of a tensor that planning needs. Undefined if they are not one run of a file, or have a wrong CRC. */
export function readSmallTensor(tensor: Tensor): Buffer | undefined {
	const [piece, ...others] = piecesOf(tensor);
	if (!piece || others.length > 0 || span(piece.size, piece.strides) !== volume(tensor.shape)) {
		return undefined;
	}

	const region = regionAt(tensor.fileTable, piece.region);
	const {path} = fileOfRegion(tensor.fileTable, piece.region);
	return withByteSource({path, size: region.length}, source => {
		const offset = region.kind === 'archive' ? offsetInIntactChunk(source) : piece.offset;
		const bytes = offset === undefined ? undefined : source.read(offset, bytesOf(tensor));
		const isChecked = region.kind === 'crc32' && region.length === bytes?.length;
		return isChecked && crc32(bytes) !== region.digest ? undefined : bytes;
	}, region.offset);
}

function offsetInIntactChunk(source: ByteSource): number | undefined {
	const {checks = [], tensor} = openChunk(source);
	const isIntact = checks.every(({offset, length, digest}) => crc32(source.read(offset, length)) === digest);
	return isIntact ? tensor?.offset : undefined;
}

const numpyDtypes = new Map<Value | undefined, Dtype>([['f8', 'F64'], ['f4', 'F32'], ['i8', 'I64'], ['i4', 'I32']]);

function numpyScalar(value: Value): number | undefined {
	const {type, bytes} = numpyScalarOf(value) ?? {};
	const dtype = numpyDtypes.get(type);
	return dtype !== undefined && bytes?.length === widthOf(dtype) ? decoders[dtype]!(bytes) : undefined;
}

/** Some trainers record the loss as text. */
export function asLoss(value: unknown): number | undefined {
	const loss = typeof value === 'string' && value.trim() !== '' ? Number(value) : value;
	return typeof loss === 'number' && Number.isFinite(loss) ? loss : undefined;
}
