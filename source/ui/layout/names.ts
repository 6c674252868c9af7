import stringWidth from 'string-width';
import {truncate} from './text.js';

const wrappers = /^(?:(?:model|module|transformer|base_model|_orig_mod|_fsdp_wrapped_module)\.)+/;

// Each leaves out more than the one before.
const omissions = [
	(name: string) => name,
	(name: string) => name.replace(wrappers, '…'),
	(name: string) => name.replace(wrappers, '…').replace(/\.weight$/, ''),
];

const shortestWord = 4;

/** Shortens a column of tensor names: first the wrappers, then `.weight`, then words. Layer numbers go last. */
export function shortenTensorNames(names: string[], width: number): string[] {
	// The same is left out of every name, so that they stay easy to compare.
	const omit = omissions.find(each => names.every(name => stringWidth(each(name)) <= width)) ?? omissions.at(-1)!;
	return names.map(name => abbreviate(omit(name), width));
}

// Cuts the dotted words short from left to right, since the last ones tell a layer's tensors apart.
function abbreviate(name: string, width: number): string {
	const words = name.split('.');
	for (const [index, word] of words.entries()) {
		const excess = stringWidth(words.join('.')) - width;
		if (excess > 0 && !/^\d+$/.test(word)) {
			words[index] = truncate(word, Math.max(shortestWord, word.length - excess));
		}
	}

	return truncate(words.join('.'), width, 'middle');
}

/** `model.layers.3` for `model.layers.3.mlp.up_proj.weight`. A tensor outside the numbered layers is its own layer. */
export const layerOf = (name: string): string => /^(?:.*?\.)??\d+(?=\.)/.exec(name)?.[0] ?? name;

// A word of a run's name keeps the numbers after it, as in `lr_1e-3` or `llama3-8b`.
const wordBreak = /(?=[-_/,](?!\d))/;

/** Shortens the names of a sweep's runs by leaving out the words that all of them share. */
export function shortenRunNames(names: string[], width: number): string[] {
	if (names.length < 2) {
		return cutApart(names, width);
	}

	const words = names.map(name => name.split(wordBreak));
	const fewest = Math.min(...words.map(({length}) => length));
	const isSharedAt = (index: number): boolean => words.every(each => each.at(index) === words[0]!.at(index));
	let [head, tail] = [0, 0];
	while (head < fewest - 1 && isSharedAt(head)) {
		head++;
	}

	while (head + tail < fewest - 1 && isSharedAt(-tail - 1)) {
		tail++;
	}

	const without = (isDropped: (index: number, count: number) => boolean): string[] => words.map(each => each
		.map((word, index) => isDropped(index, each.length) ? '…' : word).join('').replaceAll(/…+[-_/,]?/g, '…'));
	const isAtEnd = (index: number, count: number): boolean => index < head || index >= count - tail;
	const shortest = without((index, count) => isAtEnd(index, count) || isSharedAt(index));
	const attempts = [names, without(isAtEnd), shortest];
	return attempts.find(each => each.every(name => stringWidth(name) <= width)) ?? cutApart(shortest, width);
}

/** Truncates all names at the same place: the one that leaves the most of them distinct. */
function cutApart(names: string[], width: number): string[] {
	const cuts = (['start', 'middle', 'end'] as const).map(place => names.map(name => truncate(name, width, place)));
	return cuts.toSorted((a, b) => new Set(b).size - new Set(a).size)[0]!;
}
