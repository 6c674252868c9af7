// A training module that wraps a model puts a prefix, such as `model.`, before each of its names.
import {UserError} from '../../core/errors.js';
import {named} from '../../core/expression.js';
import {mention} from '../../core/mentions.js';
import {listSome, plural} from '../../core/text.js';
import {type Model, withWarnings} from '../model.js';
import type {Family} from '../transformers/family.js';
import {identifyFamily} from '../transformers/index.js';
import {namesOf, sampleOf} from '../transformers/names.js';
import {hasAdapterTensors} from '../weight-warnings.js';

type Weights = Pick<Model, 'tensors' | 'warnings'>;

export type Stripped<Kind = Model> = {model: Kind; prefix: string; leftOut: string[]};

/** Keeps the tensors under a prefix, and takes it off their names. */
export function stripPrefix<Kind extends Weights>(model: Kind, given = ''): Stripped<Kind> {
	if (given === '') {
		return {model, prefix: '', leftOut: []};
	}

	const prefix = given.endsWith('.') ? given : `${given}.`;
	const inside = model.tensors.filter(({name}) => name.startsWith(prefix));
	const leftOut = namesOf(model.tensors).filter(name => !name.startsWith(prefix));
	if (inside.length === 0) {
		const prefixes = [...new Set(leftOut.map(name => `${name.split('.')[0]}.`))];
		const message = `No weight's name begins with "${prefix}". They begin with ${listSome(prefixes, 6)}`;
		throw new UserError('prefix-not-found', message, {prefix, prefixes});
	}

	const tensors = inside.map(tensor => named(tensor, tensor.name.slice(prefix.length)));
	const warning = `Left out ${plural(leftOut.length, 'tensor')} outside the prefix "${prefix}": `
		+ `${listSome(leftOut)}.`;
	return {model: withWarnings({...model, tensors}, leftOut.length > 0 ? [warning] : []), prefix, leftOut};
}

/** Finds the prefix by the names that the config's class loads. With `onlyIfNeeded`, names that load at all stay. */
export async function stripWrapper(model: Model, {onlyIfNeeded}: {onlyIfNeeded: boolean}): Promise<Stripped> {
	if (hasAdapterTensors(model.tensors)) {
		return stripPrefix(model);
	}

	const names = namesOf(model.tensors);
	const {family} = await identifyFamily(model.config, names) ?? {};
	if (!family?.isComplete) {
		return stripPrefix(withWarnings(model, wrapperAdvice(names)));
	}

	const staysAsItIs = onlyIfNeeded && family.countLoadable(names) > 0;
	return stripPrefix(model, staysAsItIs ? '' : findWrapperPrefix(family, names));
}

// For a model that the table lacks, the right names can only be guessed.
function wrapperAdvice(names: string[]): string[] {
	const prefix = `${names[0]?.split('.')[0]}.`;
	const holdsModel = names.some(name => /^[^.]+\.(?:model|transformer)\./.test(name));
	const advice = `Every name has the prefix "${prefix}", as in a model that a training module holds. `
		+ `If transformers is to load the result, add ${mention('stripPrefix', prefix)}`;
	return holdsModel && names.every(name => name.startsWith(prefix)) ? [advice] : [];
}

const deepestWrapper = 4;

/** What to remove from the names so that transformers loads them, such as `model.`, or '' if nothing. */
function findWrapperPrefix(family: Family, names: string[]): string {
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
			+ `Choose one, as with ${mention('stripPrefix', choices[0])}`;
		throw new UserError('ambiguous-prefix', message, {prefixes: choices});
	}

	return best.prefix;
}

function prefixesOf(name: string): string[] {
	const modules = name.split('.').slice(0, -1).slice(0, deepestWrapper);
	return modules.map((_, index) => `${modules.slice(0, index + 1).join('.')}.`);
}
