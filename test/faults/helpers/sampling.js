// `npm test` tries a seeded sample of each long sweep. `npm run test:exhaustive` tries every case.
import process from 'node:process';
import {createRandom} from './mutate.js';

export const isExhaustive = process.env.CKPTOP_EXHAUSTIVE === '1';

/** For a title, which then says how much was tried: `at ${allOrSampled} file operations`. */
export const allOrSampled = isExhaustive ? 'all' : 'sampled';

/** At most `count` items, in their order: one from each of `count` equal stretches, the same for the same seed. */
export function sampleOf(iterable, count, seed) {
	const items = [...iterable];
	if (isExhaustive || items.length <= count) {
		return items;
	}

	const {below} = createRandom(seed);
	const edge = index => Math.floor(index * items.length / count);
	return Array.from({length: count}, (_, index) => items[edge(index) + below(edge(index + 1) - edge(index))]);
}

export const range = length => Array.from({length}, (_, index) => index);
