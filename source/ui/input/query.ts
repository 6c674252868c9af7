// The language of the filter: words, and comparisons such as `loss<2`. An item must match them all.
import {listSome, printable} from '../../core/text.js';

/** What a filter sees of an item. */
export type Searchable = {text: string; numbers?: Record<string, number | null | undefined>};

const comparisons: Record<string, (a: number, b: number) => boolean> = {
	'<': (a, b) => a < b,
	'<=': (a, b) => a <= b,
	'>': (a, b) => a > b,
	'>=': (a, b) => a >= b,
	'=': (a, b) => a === b,
};

/** Reads `0.5`, `1e-3`, `12,000` or `12k`. Anything else is NaN. */
export function parseTypedNumber(text: string): number {
	const digits = text.replaceAll(/[,_](?=\d{3})/g, '').replace(/k$/i, 'e3').trim();
	return digits === '' ? Number.NaN : Number(digits);
}

export function parseQuery(query: string): (item: Searchable) => boolean {
	const terms = query.toLowerCase().replaceAll(/ *([<>]=?|=) */g, '$1').split(' ').filter(Boolean);
	const tests = terms.map(term => parseTerm(term));
	return item => tests.every(test => test(item));
}

function parseTerm(term: string): (item: Searchable) => boolean {
	const [, name, operator, operand = ''] = /^(.+?)([<>]=?|=)(.*)$/.exec(term) ?? [];
	const bound = parseTypedNumber(operand);
	return ({text, numbers = {}}) => {
		const value = Object.entries(numbers).find(([key]) => key.toLowerCase() === name)?.[1];
		// While the number is still being typed, the list does not flash empty.
		const compares = typeof value === 'number' && (Number.isNaN(bound) || comparisons[operator!]!(value, bound));
		// Lightning's file names hold such terms too: `epoch=3-step=400.ckpt`.
		return compares || text.toLowerCase().includes(term);
	};
}

/** For a comparison with a name that the item has no number for, this lists those that it has. */
export function describeNoMatch(query: string, {numbers = {}}: Searchable): string {
	const names = Object.keys(numbers).filter(name => typeof numbers[name] === 'number');
	const compared = [...query.toLowerCase().matchAll(/([^ <=>]+) *[<=>]/g)].map(([, name]) => name);
	const isGuess = compared.some(name => !names.some(each => each.toLowerCase() === name));
	const hint = isGuess && names.length > 0 ? ` The numbers are ${printable(listSome(names, 8))}.` : '';
	return `Nothing matches.${hint}`;
}
