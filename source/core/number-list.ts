// Lists of numbers that grow, in little memory: four bytes for each, unless one near it needs more.

type Block = number[] | Uint32Array | Float64Array;

/** It is plain data, since a plan that is saved for Slurm holds some. */
export type NumberList = {length: number; blocks: Block[]};

// A typed array costs some 200 bytes by itself, so a list this short is smaller as an ordinary one.
const longestOrdinary = 32;

// A long list grows by whole blocks, since the copies that one growing array leaves behind would double its memory.
const blockBits = 16;
const blockLength = 2 ** blockBits;

export const createNumberList = (): NumberList => ({length: 0, blocks: [[]]});

export const numberAt = ({blocks}: NumberList, index: number): number =>
	blocks[index >>> blockBits]![index % blockLength]!;

export function setNumber({blocks}: NumberList, index: number, number: number): void {
	const block = index >>> blockBits;
	if (!fitsIn32Bits(number) && blocks[block] instanceof Uint32Array) {
		blocks[block] = new Float64Array(blocks[block]);
	}

	blocks[block]![index % blockLength] = number;
}

/** With the `expectedLength` that the list will reach, it grows to that at once, and not in steps. */
export function pushNumber(list: NumberList, number: number, expectedLength = 0): void {
	const {length, blocks} = list;
	const first = blocks[0]!;
	if (length === blocks.length * blockLength) {
		blocks.push(new Uint32Array(blockLength));
	} else if (length === (Array.isArray(first) ? longestOrdinary : first.length)) {
		const capacity = expectedLength > length ? expectedLength : Math.ceil(1.5 * length);
		blocks[0] = joined([first], Math.min(capacity, blockLength));
	}

	setNumber(list, list.length++, number);
}

export function pushNumbers(list: NumberList, numbers: readonly number[], expectedLength = 0): void {
	for (const number of numbers) {
		pushNumber(list, number, expectedLength);
	}
}

/** The numbers with no room to spare. It may be the list's own array, so the list is not to be changed after this. */
export function numbersOf({length, blocks}: NumberList): Block {
	const first = blocks[0]!;
	if (Array.isArray(first)) {
		return [...first];
	}

	return blocks.length === 1 && first.length === length ? first : joined(blocks, length);
}

const fitsIn32Bits = (number: number): boolean => number >>> 0 === number;

const isNarrow = (block: Block): boolean =>
	Array.isArray(block) ? block.every(number => fitsIn32Bits(number)) : block instanceof Uint32Array;

/** The blocks end to end, cut or padded to `length`. */
function joined(blocks: Block[], length: number): Uint32Array | Float64Array {
	const result = new (blocks.every(block => isNarrow(block)) ? Uint32Array : Float64Array)(length);
	for (const [index, block] of blocks.entries()) {
		const start = index * blockLength;
		result.set(Array.isArray(block) ? block : block.subarray(0, length - start), start);
	}

	return result;
}
