import {firstOfEach} from '../../core/collections.js';

export const namesOf = (tensors: Array<{name: string}>): string[] => tensors.map(({name}) => name);

/** A name with `*` for each layer or expert number. */
export const withoutNumbers = (name: string): string => name.replaceAll(/(?<![^.])\d+(?![^.])/g, '*');

/** The module that a tensor belongs to, in any layer: `layers.3.mlp.fc1.bias` gives `layers.*.mlp.fc1`. */
export const templateOf = (name: string): string => withoutNumbers(name).replace(/\.(?:weight|bias)$/, '');

/** One name for each template, which is enough to tell how a model of any size is named. */
export function sampleOf(names: string[]): string[] {
	return firstOfEach(names, name => templateOf(name));
}

/** The order of transformers' `dot_natural_key`: by each dotted part in turn, with trailing digits as a number. */
export function inNaturalOrder<Item extends {name: string}>(items: Item[]): Item[] {
	const keyOf = (name: string): string => name
		.replaceAll(/\d+(?![^.])/g, digits => `\u0001${digits.padStart(16, '0')}`)
		.replaceAll('.', '\0');
	return items
		.map(item => ({item, key: keyOf(item.name)}))
		.toSorted((a, b) => Number(a.key > b.key) - Number(a.key < b.key))
		.map(({item}) => item);
}
