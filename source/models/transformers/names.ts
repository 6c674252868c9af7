import {indices} from '../../core/box.js';
import {firstOfEach, getOrInsert} from '../../core/collections.js';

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
	// Joining gives a flat string, a tenth of the size of one that `replaceAll` has pieced together.
	const keysOfParts = new Map<string, string>();
	const keys = items.map(({name}) =>
		name.split('.').map(part => getOrInsert(keysOfParts, part, () => keyOfPart(part))).join('\0'));
	return indices(items.length)
		.toSorted((a, b) => keys[a]! < keys[b]! ? -1 : Number(keys[a]! > keys[b]!))
		.map(index => items[index]!);
}

/** A number's digits follow their count, so that the longer number sorts later. */
function keyOfPart(part: string): string {
	return part.replace(/\d+$/, padded => {
		const digits = padded.replace(/^0+/, '');
		return `\u0001${String.fromCodePoint(digits.length)}${digits}`;
	});
}
