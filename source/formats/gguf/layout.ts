// A GGUF file is little-endian: typed metadata, a list of tensors, and then their data.

export const magic = 'GGUF';

/** The data, and each tensor in it, starts at a multiple of this, unless the metadata gives another. */
export const defaultAlignment = 32;

export const aligned = (offset: number, alignment = defaultAlignment): number =>
	Math.ceil(offset / alignment) * alignment;

/** The types of metadata. Each has its index as its number in a file. */
export const valueTypes = [
	'u8', 'i8', 'u16', 'i16', 'u32', 'i32', 'f32', 'bool', 'string', 'array', 'u64', 'i64', 'f64',
] as const;

export type GgufValueType = typeof valueTypes[number];
