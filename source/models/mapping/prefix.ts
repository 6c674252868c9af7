// A model that is an attribute of a training module has that attribute before each of its names.
import {UserError} from '../../core/errors.js';
import {named} from '../../core/expression.js';
import {type Model, withWarnings} from '../model.js';
import {identifyFamily} from '../transformers/index.js';
import {namesOf} from '../transformers/names.js';
import {findWrapperPrefix} from '../transformers/wrapper.js';
import {listSome, plural} from '../../core/text.js';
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
		+ `If transformers is to load the result, add --strip-prefix ${prefix}`;
	return holdsModel && names.every(name => name.startsWith(prefix)) ? [advice] : [];
}
