// Whether the weights fit the class and the sizes that the config gives.
import {UserError} from '../core/errors.js';
import type {Header} from '../core/expression.js';
import {mention} from '../core/mentions.js';
import {grouped} from '../core/text.js';
import {withSetting} from './config.js';
import {type Model, withWarnings} from './model.js';
import type {Family} from './transformers/index.js';
import {namesOf, sampleOf} from './transformers/names.js';
import {findMismatches, findResizedVocabulary} from './transformers/sizes.js';
import {findAbsentHeads} from './transformers/ties.js';

const trainersOwnNames = [
	/^tok_embeddings\.|\.attention\.wq\./,
	/\.self_attention\.linear_qkv\.|(?:^|\.)embedding\.word_embeddings\./,
];

/** Warns of what would load as random. `stateDict` has the model's tensors under their memory names. */
export function checkNames(model: Model, family: Family, stateDict: Header[]): Model {
	const names = namesOf(model.tensors);
	const foreign = names.find(name => trainersOwnNames.some(pattern => pattern.test(name)));
	if (foreign !== undefined && family.countLoadable([foreign]) === 0) {
		const message = `The weights have a trainer's own names, such as ${foreign}, which this config does not fit: `
			+ `renaming them alone would load but give wrong logits. ${mention('raw')} exports them as they are.`;
		throw new UserError('unsupported-layout', message, {tensor: foreign});
	}

	// The table lacks the modules that only some configs add, so a few unknown names mean nothing.
	const samples = sampleOf(names.filter(name => /\.(?:weight|bias)$/.test(name)));
	const unknown = [...family.loadings(samples)].filter(([, {name}]) => !family.has(name)).map(([name]) => name);
	if (family.isComplete && unknown.length > 0.75 * samples.length) {
		const warning = `${family.className} has no place for most of the weights, such as ${unknown[0]}.`;
		return withWarnings(model, [warning]);
	}

	return withWarnings(model, findAbsentHeads(family.parts, namesOf(stateDict)).map(name =>
		`The weights lack ${name}, and config.json does not tie it, so it would load as random.`));
}

/** Sets `vocab_size` after a resize, and warns of every other disagreement. */
export function fitConfig(model: Model, family: Family, stateDict: Header[]): Model {
	const resize = findResizedVocabulary(family, stateDict);
	const mismatches = findMismatches(family, stateDict, resize);
	const checked = withWarnings(model, mismatches.map(mismatch => `${mismatch} transformers will not load that.`));
	if (!resize) {
		return checked;
	}

	let config = model.config!;
	for (const path of resize.paths) {
		config = withSetting(config, path, resize.rows);
	}

	const warning = `The embedding has ${grouped(resize.rows)} rows, so vocab_size is set to that, `
		+ `from ${grouped(resize.stated)}. The tokenizer must be the one that was used in training.`;
	return withWarnings({...checked, config}, [warning]);
}
