/** Bytes per stored element, in the order in which the reference safetensors writer sorts tensors. */
const widths = {
	U64: 8,
	I64: 8,
	F64: 8,
	C64: 8,
	F32: 4,
	U32: 4,
	I32: 4,
	BF16: 2,
	F16: 2,
	U16: 2,
	I16: 2,
	F8_E5M2FNUZ: 1,
	F8_E4M3FNUZ: 1,
	F8_E8M0: 1,
	F8_E4M3: 1,
	F8_E5M2: 1,
	I8: 1,
	U8: 1,
	F4: 1,
	BOOL: 1,
} as const;

export type Dtype = keyof typeof widths;

/** The dtypes that the kernels do arithmetic on. */
export type FloatDtype = 'F64' | 'F32' | 'BF16' | 'F16';

export const dtypes = Object.keys(widths) as Dtype[];

/** What torch and config.json call each dtype. */
export const torchNames: Record<Dtype, string> = {
	U64: 'uint64',
	I64: 'int64',
	F64: 'float64',
	C64: 'complex64',
	F32: 'float32',
	U32: 'uint32',
	I32: 'int32',
	BF16: 'bfloat16',
	F16: 'float16',
	U16: 'uint16',
	I16: 'int16',
	F8_E5M2FNUZ: 'float8_e5m2fnuz',
	F8_E4M3FNUZ: 'float8_e4m3fnuz',
	F8_E8M0: 'float8_e8m0fnu',
	F8_E4M3: 'float8_e4m3fn',
	F8_E5M2: 'float8_e5m2',
	I8: 'int8',
	U8: 'uint8',
	F4: 'float4_e2m1fn_x2',
	BOOL: 'bool',
};

export const widthOf = (dtype: Dtype): number => widths[dtype];

export const isDtype = (name: unknown): name is Dtype => typeof name === 'string' && Object.hasOwn(widths, name);

export function isFloat(dtype: Dtype): dtype is FloatDtype {
	return dtype === 'F32' || dtype === 'BF16' || dtype === 'F16' || dtype === 'F64';
}

/** Floats of 8 bits or fewer, which mean nothing without their scales. */
export const isQuantised = (dtype: Dtype): boolean => dtype.startsWith('F8') || dtype === 'F4';

export const fromTorchName = (name: string): Dtype | undefined => dtypes.find(dtype => torchNames[dtype] === name);

/** Reads a dtype as people spell it: `bfloat16`, `bf16`, `FP16`, `torch.float32`. */
export function parseDtype(text: string): Dtype | undefined {
	const name = text.trim().toLowerCase().replace(/^torch\./, '');
	const short = name.toUpperCase().replace(/^FP/, 'F');
	return isDtype(short) ? short : fromTorchName(name === 'half' ? 'float16' : name);
}

/** F4 packs two values in a byte. Our shapes count bytes, as torch's do; those of safetensors count values. */
export function shapeInValues(dtype: Dtype, shape: readonly number[]): number[] {
	return shape.map((length, axis) => dtype === 'F4' && axis === shape.length - 1 ? length * 2 : length);
}
