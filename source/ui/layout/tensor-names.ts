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
