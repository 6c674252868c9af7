import {formatShape, grouped} from './text.js';
import {volume} from './box.js';
import {LimitError, corrupt} from './errors.js';

const mebibyte = 2 ** 20;

/** Each is above anything that a real trainer writes, and is checked before memory is allocated for it. */
export const limits = {
	/** The same as in the reference safetensors reader. */
	headerBytes: 100_000_000,
	jsonBytes: 256 * mebibyte,
	pickleBytes: 1024 * mebibyte,
	pickleValues: 100_000_000,
	/** Lists, dicts and instances. One takes a byte of a pickle, and up to 200 of memory. */
	pickleObjects: 8_000_000,
	zipEntries: 4_000_000,
	nesting: 200,
	tensors: 4_000_000,
	axes: 32,
	elements: 2 ** 44,
	/** What a view with a stride of 0 may add to its storage. */
	repeatedElements: 2 ** 32,
	worldSize: 65_536,
};

export function isCount(value: unknown): value is number {
	return typeof value === 'number' && Number.isSafeInteger(value) && value >= 0;
}

export function requireWithin(file: string, what: string, value: number, limit: number): void {
	if (value > limit) {
		const {problem} = corrupt(file, `claims ${grouped(value)} ${what}, over the limit of ${grouped(limit)}.`);
		throw new LimitError(problem);
	}
}

export function requireShape(file: string, name: string, shape: unknown): number[] {
	if (!Array.isArray(shape) || !shape.every(length => isCount(length))) {
		throw corrupt(file, `gives ${name} a shape that is not a list of whole numbers.`, name);
	}

	requireWithin(file, `dimensions for ${name}`, shape.length, limits.axes);
	if (volume(shape) > limits.elements) {
		const limit = `the limit of ${grouped(limits.elements)} elements`;
		throw corrupt(file, `gives ${name} the shape ${formatShape(shape)}, over ${limit}.`, name);
	}

	return shape;
}
