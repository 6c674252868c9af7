// What a family's `_tied_weights_keys` say of a state dict's names.
import {groupBy} from '../../core/collections.js';
import {asRecord} from '../../formats/codecs/json.js';
import type {Submodel} from './parts.js';

/** A tensor that shares its memory with another, and so is not saved. */
export type Tie = {copy: string; original: string};

const plainName = /^[\w.]+$/;

/** Whether the config puts the part's ties in force. */
function isTied({entry, settings}: Submodel): boolean {
	const textSettings = entry.tiedByTextConfig ? asRecord(settings['text_config']) : {};
	const stated = settings['tie_word_embeddings'] ?? textSettings['tie_word_embeddings'];
	return entry.tiedAlways ?? Boolean(stated ?? entry.tiedByDefault);
}

/** The patterns of a part's ties. Most are plain names. */
function patternsOf({entry}: Submodel): Tie[] {
	return Object.entries(entry.ties ?? {}).map(([copy, original]) => ({copy, original}));
}

/** The ties in force among these names. As in transformers, sorted copies pair with sorted originals, in a cycle. */
export function findTies(parts: Submodel[], names: string[]): Tie[] {
	const sorted = names.toSorted();
	return parts.filter(part => isTied(part)).flatMap(part => patternsOf(part).flatMap(patterns => {
		const copies = matching(sorted, part.prefix, patterns.copy);
		const originals = matching(sorted, part.prefix, patterns.original);
		const pairable = copies.length % originals.length === 0 ? copies : [];
		return pairable
			.map((copy, index) => ({copy, original: originals[index % originals.length]!}))
			.filter(({copy, original}) => copy !== original);
	}));
}

function matching(names: string[], prefix: string, pattern: string): string[] {
	const expression = new RegExp(`^${pattern}`);
	return names.filter(name => name.startsWith(prefix) && expression.test(name.slice(prefix.length)));
}

/** A test of whether a tie in force gives a tensor its values, though it is not among these names. */
export function tieTest(parts: Submodel[], names: string[]): (name: string) => boolean {
	return name => parts.filter(part => isTied(part)).some(part => patternsOf(part).some(({copy, original}) => {
		const matches = (among: string[], pattern: string): boolean => matching(among, part.prefix, pattern).length > 0;
		return matches([name], copy) || (matches([name], original) && matches(names, copy));
	}));
}

/** The copies that are all that is left of a tie, each with the name of its original. */
export function findTiesWithoutOriginal(parts: Submodel[], names: string[]): Map<string, string> {
	const present = new Set(names);
	const ties = parts.filter(part => isTied(part)).flatMap(part =>
		patternsOf(part).map(({copy, original}) => ({copy: part.prefix + copy, original: part.prefix + original})));
	const orphans = ties
		.filter(({copy, original}) => present.has(copy) && !present.has(original))
		.filter(({original}) => plainName.test(original) && !ties.some(({copy}) => copy === original));
	// Several copies may differ from one another, so none of them can stand for the original.
	const lone = [...groupBy(orphans, ({original}) => original).values()].filter(group => group.length === 1);
	return new Map(lone.map(([tie]) => [tie!.copy, tie!.original]));
}
