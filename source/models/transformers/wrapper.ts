import {UserError} from '../../core/errors.js';
import type {Family} from './family.js';
import {sampleOf} from './names.js';

const deepestWrapper = 4;

/** What to remove from the names so that transformers loads them, such as `model.`, or '' if nothing. */
export function findWrapperPrefix(family: Family, names: string[]): string {
	const samples = sampleOf(names);
	const prefixes = new Set(['', ...samples.flatMap(name => prefixesOf(name))]);
	const fits = [...prefixes].map(prefix => {
		const inner = samples.filter(name => name.startsWith(prefix)).map(name => name.slice(prefix.length));
		const loaded = [...family.loadings(inner).values()].filter(({name}) => family.has(name));
		return {prefix, loadable: loaded.length, exact: loaded.filter(({changesPrefix}) => !changesPrefix).length};
	}).toSorted((a, b) => (b.loadable - a.loadable) || (b.exact - a.exact));

	// A stray name or two that happen to fit, such as a lone `embeddings`, are not the model.
	const best = fits[0]!;
	if (best.prefix === '' || best.loadable < Math.min(family.size, samples.length) / 2) {
		return '';
	}

	const rivals = fits.filter(({loadable, exact}) => loadable === best.loadable && exact === best.exact);
	if (rivals.length > 1) {
		const choices = rivals.map(({prefix}) => prefix);
		const message = `There is a ${family.className} under each of the prefixes "${choices.join('" and "')}". `
			+ `Choose one, as with --strip-prefix ${choices[0]}`;
		throw new UserError('ambiguous-prefix', message, {prefixes: choices});
	}

	return best.prefix;
}

function prefixesOf(name: string): string[] {
	const modules = name.split('.').slice(0, -1).slice(0, deepestWrapper);
	return modules.map((_, index) => `${modules.slice(0, index + 1).join('.')}.`);
}
