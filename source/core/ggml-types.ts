// The types in which GGUF stores a tensor. Each row is a series of blocks.

export type GgmlType = {
	/** Its number in a file. */
	code: number;
	/** How many values a block holds, and in how many bytes. */
	values: number;
	bytes: number;
	/** Where in a block its float16 scales lie, in bytes. */
	scales: number[];
};

const type = (code: number, values: number, bytes: number, scales: number[] = []): GgmlType =>
	({code, values, bytes, scales});

export const ggmlTypes = {
	F32: type(0, 1, 4),
	F16: type(1, 1, 2),
	Q4_0: type(2, 32, 18, [0]),
	Q4_1: type(3, 32, 20, [0, 2]),
	Q5_0: type(6, 32, 22, [0]),
	Q5_1: type(7, 32, 24, [0, 2]),
	Q8_0: type(8, 32, 34, [0]),
	Q2_K: type(10, 256, 84, [80, 82]),
	Q3_K: type(11, 256, 110, [108]),
	Q4_K: type(12, 256, 144, [0, 2]),
	Q5_K: type(13, 256, 176, [0, 2]),
	Q6_K: type(14, 256, 210, [208]),
	IQ2_XXS: type(16, 256, 66, [0]),
	IQ2_XS: type(17, 256, 74, [0]),
	IQ3_XXS: type(18, 256, 98, [0]),
	IQ1_S: type(19, 256, 50, [0]),
	IQ4_NL: type(20, 32, 18, [0]),
	IQ3_S: type(21, 256, 110, [0]),
	IQ2_S: type(22, 256, 82, [0]),
	IQ4_XS: type(23, 256, 136, [0]),
	I8: type(24, 1, 1),
	I16: type(25, 1, 2),
	I32: type(26, 1, 4),
	I64: type(27, 1, 8),
	F64: type(28, 1, 8),
	IQ1_M: type(29, 256, 56),
	BF16: type(30, 1, 2),
	TQ1_0: type(34, 256, 54, [52]),
	TQ2_0: type(35, 256, 66, [64]),
	MXFP4: type(39, 32, 17),
	NVFP4: type(40, 64, 36),
	Q1_0: type(41, 128, 18, [0]),
};

export type GgmlTypeName = keyof typeof ggmlTypes;

export const ggmlTypeNames = Object.keys(ggmlTypes) as GgmlTypeName[];

/** The bytes that `count` values take. */
export const ggmlBytes = (name: GgmlTypeName, count: number): number =>
	count / ggmlTypes[name].values * ggmlTypes[name].bytes;
