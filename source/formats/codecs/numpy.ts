// Reads pickled NumPy values, whose bytes lie in the pickle itself.
import {Buffer} from 'node:buffer';
import {Instance, type Value, asList, classOf} from './pickle/values.js';

/** `type` is as NumPy spells it, such as `f4`. */
export type NumpyData = {type: Value | undefined; bytes: Buffer};

// Protocol 2 spells bytes as `encode(text)`, and protocol 5 may spell them as `bytearray(bytes)`.
function dataOf(dtype: Value | undefined, data: Value | undefined): NumpyData | undefined {
	const content = data instanceof Instance ? data.arguments[0] : data;
	const isBytes = typeof content === 'string' || content instanceof Uint8Array;
	if (!(dtype instanceof Instance) || !isBytes || asList(dtype.state)?.[1] === '>') {
		return undefined;
	}

	const bytes = typeof content === 'string'
		? Buffer.from(content, 'latin1')
		: Buffer.from(content.buffer, content.byteOffset, content.length);
	return {type: dtype.arguments[0], bytes};
}

export function numpyScalarOf(value: Value): NumpyData | undefined {
	const [dtype, data] = classOf(value) === 'scalar' ? (value as Instance).arguments : [];
	return dataOf(dtype, data);
}

function numpyArrayOf(value: Value): NumpyData | undefined {
	if (classOf(value) === '_frombuffer') {
		const [data, dtype] = (value as Instance).arguments;
		return dataOf(dtype, data);
	}

	// The state is (version, shape, dtype, is_fortran, data).
	const state = classOf(value) === '_reconstruct' ? asList((value as Instance).state) : undefined;
	return dataOf(state?.[2], state?.[4]);
}

type FloatType = {width: number; isNan: (bytes: Buffer, offset: number) => boolean};

const half: FloatType = {width: 2, isNan: (bytes, offset) => (bytes.readUInt16LE(offset) & 0x7F_FF) > 0x7C_00};
const single: FloatType = {width: 4, isNan: (bytes, offset) => Number.isNaN(bytes.readFloatLE(offset))};
const double: FloatType = {width: 8, isNan: (bytes, offset) => Number.isNaN(bytes.readDoubleLE(offset))};
const floatTypes = new Map<Value | undefined, FloatType>([
	['f2', half],
	['f4', single],
	['f8', double],
	['c8', single],
	['c16', double],
]);

export function isArrayWithNan(value: Value): boolean {
	const array = numpyArrayOf(value);
	const type = floatTypes.get(array?.type);
	if (!array || !type) {
		return false;
	}

	for (let offset = 0; offset + type.width <= array.bytes.length; offset += type.width) {
		if (type.isNan(array.bytes, offset)) {
			return true;
		}
	}

	return false;
}
