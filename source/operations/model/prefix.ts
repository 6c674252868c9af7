import {UserError} from '../../checkpoint/errors.js';
import {named} from '../../checkpoint/expression.js';
import type {Model} from '../../mappings/model.js';
import {listSome, plural} from '../../text/format.js';

export type Stripped = {model: Model; prefix: string; leftOut: string[]};

/** Keeps the tensors under a prefix, and takes it off their names. */
export function stripPrefix(model: Model, given: string): Stripped {
	if (given === '') {
		return {model, prefix: '', leftOut: []};
	}

	const prefix = given.endsWith('.') ? given : `${given}.`;
	const inside = model.tensors.filter(({name}) => name.startsWith(prefix));
	const leftOut = model.tensors.map(({name}) => name).filter(name => !name.startsWith(prefix));
	if (inside.length === 0) {
		const prefixes = [...new Set(leftOut.map(name => `${name.split('.')[0]}.`))];
		const message = `No weight's name begins with "${prefix}". They begin with ${listSome(prefixes, 6)}`;
		throw new UserError('prefix-not-found', message, {prefix, prefixes});
	}

	const warnings = [...model.warnings];
	if (leftOut.length > 0) {
		warnings.push(`Left out ${plural(leftOut.length, 'tensor')} outside the prefix "${prefix}": ${listSome(leftOut)}.`);
	}

	const tensors = inside.map(tensor => named(tensor, tensor.name.slice(prefix.length)));
	return {model: {...model, tensors, warnings}, prefix, leftOut};
}

/** For a model that the table lacks, whose right names can only be guessed. */
export function likelyWrapperPrefix(names: string[]): string | undefined {
	const prefix = `${names[0]?.split('.')[0]}.`;
	const holdsModel = names.some(name => /^[^.]+\.(?:model|transformer)\./.test(name));
	return holdsModel && names.every(name => name.startsWith(prefix)) ? prefix : undefined;
}
