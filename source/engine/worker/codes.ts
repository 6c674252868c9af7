// What the codes of quantised weights stand for, before any scale.
import {indices} from '../../core/box.js';
import {kernels} from './kernels.js';
import {singlesAt, withBuffer} from './memory.js';

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	expandE4M3: (codes: number, to: number, count: number) => void;
	expandInt8: (codes: number, to: number, count: number) => void;
	expandBytes: (codes: number, to: number, count: number, table: number) => void;
	expandNibbles: (codes: number, to: number, count: number, table: number, isHighFirst: boolean) => void;
};

/** The `mapped` ones, which are bitsandbytes', are indices into a table that the checkpoint holds. */
export type Code = 'e4m3' | 'int8' | 'e8m0' | 'offsetInt8' | 'mappedByte' | 'e2m1' | 'offsetInt4' | 'mappedNibble';

export const bitsOf = (code: Code): number => ['e2m1', 'offsetInt4', 'mappedNibble'].includes(code) ? 4 : 8;

export const isHighFirst = (code: Code): boolean => code === 'mappedNibble';

const fp4Magnitudes = [0, 0.5, 1, 1.5, 2, 3, 4, 6];

const fixedTables: Partial<Record<Code, number[]>> = {
	// The kernels need only its first 16 values.
	e4m3: indices(16).map(code => code / 512),
	e8m0: [...indices(255).map(byte => 2 ** (byte - 127)), Number.NaN],
	offsetInt8: indices(256).map(byte => byte - 128),
	e2m1: [...fp4Magnitudes, ...fp4Magnitudes.map(value => -value)],
	offsetInt4: indices(16).map(nibble => nibble - 8),
};

/** Lends `use` the value of each code in float32, unless the code is a mapped one. */
export function withTable(code: Code, use: (table: number) => void): void {
	const values = fixedTables[code] ?? [];
	withBuffer(values.length * 4, table => {
		singlesAt(table, values.length).set(values);
		use(table);
	});
}

/** Turns `count` codes into float32. E4M3 and int8 need no table. */
export function expand(code: Code, codes: number, to: number, count: number, table = 0): void {
	const {expandE4M3, expandInt8, expandBytes, expandNibbles} = kernels<Kernels>();
	if (code === 'e4m3' || code === 'int8') {
		(code === 'e4m3' ? expandE4M3 : expandInt8)(codes, to, count);
	} else if (bitsOf(code) === 8) {
		expandBytes(codes, to, count, table);
	} else {
		expandNibbles(codes, to, count, table, isHighFirst(code));
	}
}
