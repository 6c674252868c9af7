// Runs a framework's table of rules in either direction. Every weight must meet a rule, with the config's shape.
import {indices, sameNumbers} from '../../core/box.js';
import {UserError} from '../../core/errors.js';
import {type Expression, named, zeros} from '../../core/expression.js';
import {formatShape, listSome} from '../../core/text.js';
import {select, stack} from '../../core/views.js';
import type {Model} from '../model.js';
import type {Architecture} from './architecture.js';
import {type Packing, interleavedRope, unchanged} from './packings.js';
import {embeddingName, headName, isPerExpert, savedNames, weightShapes} from './shapes.js';

/** One of a framework's tensors, the weights of transformers that it holds, and how it holds them. */
export type PackingRule = [packedName: string, parts: string | string[], packing?: Packing];

export type RuleTable = {
	/** Rules for the weights outside the layers. */
	model: PackingRule[];
	/** Rules for one layer, without the layer's prefix. Those for weights that an architecture lacks do not apply. */
	layer: PackingRule[];
	/** What comes before a layer's number in the framework's names. */
	layerPrefix: string;
	hasInterleavedRope: boolean;
};

/** Two tensors that must hold the same values, and the error if they do not. */
export type Equality = {pair: [Expression, Expression]; refusal: UserError};

/** A model that is right only if its equalities hold. */
export type Converted = {model: Model; equalities: Equality[]};

type AppliedRule = {packedName: string; parts: string[]; packing: Packing};

const rotatedWeight = /\.self_attn\.[qk]_(?:proj|norm)\./;

/** A mapping may have several rules for one weight. If a checkpoint matches more than one, they must be equal. */
export function toTransformers(
	tensors: Expression[],
	mapping: RuleTable,
	architecture: Architecture,
): {tensors: Expression[]; equalities: Equality[]} {
	const shapes = weightShapes(architecture);
	const rules = rulesThatApply(mapping, architecture, shapes);
	const unused = new Map(tensors.map(tensor => [tensor.name, tensor]));
	const weights = new Map<string, Expression>();
	const equalities: Equality[] = [];
	for (const {packedName, parts, packing} of rules) {
		const packed = unused.get(packedName);
		if (!packed) {
			continue;
		}

		unused.delete(packedName);
		const blanks = parts.map(name => zeros({name, dtype: packed.dtype, shape: shapes.get(name)!}));
		requireShape(packed, packing.join(blanks, architecture).shape);
		for (const [index, part] of packing.split(packed, architecture).entries()) {
			const earlier = weights.get(parts[index]!);
			if (earlier) {
				equalities.push(sameWeight(earlier, part));
			} else {
				weights.set(parts[index]!, part);
			}
		}
	}

	requireExactFit([...shapes.keys()].filter(name => !weights.has(name)), [...unused.keys()]);
	const saved = [...weights].flatMap(([name, stored]) => {
		const isRotated = mapping.hasInterleavedRope && rotatedWeight.test(name);
		const weight = isRotated ? interleavedRope.split(stored, architecture)[0]! : stored;
		return savedNames(name, architecture)
			.map((savedName, expert) => named(isPerExpert(name) ? select(weight, 0, expert) : weight, savedName));
	});
	return {tensors: saved, equalities};
}

/** `tensors` are those that save_pretrained would write, so a head that equals a tied embedding is not among them. */
export function fromTransformers(tensors: Expression[], mapping: RuleTable, architecture: Architecture): Expression[] {
	const shapes = weightShapes(architecture);
	// Transformers computes these buffers anew, though old releases saved them.
	const weights = tensors.filter(({name}) => !name.endsWith('.rotary_emb.inv_freq'));
	const byName = new Map(weights.map(tensor => [tensor.name, tensor]));
	if (architecture.tie_word_embeddings && byName.has(headName)) {
		throw untiedHead(embeddingName, headName);
	}

	const wanted = new Set([...shapes.keys()].flatMap(name => savedNames(name, architecture)));
	const missing = [...wanted].filter(name => !byName.has(name));
	requireExactFit(missing, [...byName.keys()].filter(name => !wanted.has(name)));

	const weightNamed = (name: string): Expression => {
		const shape = shapes.get(name)!;
		const saved = savedNames(name, architecture).map(savedName => byName.get(savedName)!);
		for (const tensor of saved) {
			requireShape(tensor, isPerExpert(name) ? shape.slice(1) : shape);
		}

		const weight = isPerExpert(name) ? stack(saved, 0) : saved[0]!;
		const isRotated = mapping.hasInterleavedRope && rotatedWeight.test(name);
		return isRotated ? interleavedRope.join([weight], architecture) : weight;
	};

	return rulesThatApply(mapping, architecture, shapes).map(({packedName, parts, packing}) =>
		named(packing.join(parts.map(name => weightNamed(name)), architecture), packedName));
}

function rulesThatApply(mapping: RuleTable, architecture: Architecture, shapes: Map<string, number[]>): AppliedRule[] {
	const withPrefixes = (rules: PackingRule[], packedPrefix: string, prefix: string): AppliedRule[] =>
		rules.map(([packedName, parts, packing = unchanged]) =>
			({packedName: packedPrefix + packedName, parts: [parts].flat().map(part => prefix + part), packing}));
	const layerRules = indices(architecture.num_hidden_layers)
		.flatMap(layer => withPrefixes(mapping.layer, `${mapping.layerPrefix}${layer}.`, `model.layers.${layer}.`));
	return [...withPrefixes(mapping.model, '', ''), ...layerRules]
		.filter(({parts}) => parts.every(part => shapes.has(part)));
}

function requireShape({name, shape}: Expression, expected: number[]): void {
	if (!sameNumbers(shape, expected)) {
		const message = `${name} is ${formatShape(shape)}, but config.json calls for ${formatShape(expected)}. `
			+ 'Check that the config is this model\'s.';
		throw new UserError('config-mismatch', message, {tensor: name, shape, expected});
	}
}

function requireExactFit(missing: string[], unused: string[]): void {
	const problems = [];
	if (unused.length > 0) {
		problems.push(`The checkpoint has ${listSome(unused)}, for which config.json has no place.`);
	}

	if (missing.length > 0) {
		problems.push(`config.json calls for ${listSome(missing)}, which the checkpoint lacks.`);
	}

	if (problems.length > 0) {
		const advice = missing.includes(headName) && !missing.includes(embeddingName)
			? 'If the head is tied, set tie_word_embeddings to true.'
			: 'Check that the config is this model\'s.';
		throw new UserError('config-mismatch', [...problems, advice].join(' '), {missing, unused});
	}
}

function sameWeight(first: Expression, second: Expression): Equality {
	const message = `${first.name} and ${second.name} are two names for one weight, but their values differ.`;
	return {pair: [first, second], refusal: new UserError('unsupported-layout', message, {tensor: second.name})};
}

export function untiedHead(embedding: string, head: string): UserError {
	const message = `config.json has tie_word_embeddings true, but ${head} differs from ${embedding}. Set it to false.`;
	return new UserError('config-mismatch', message, {setting: 'tie_word_embeddings'});
}

/** The weights that show a variant which no rule converts, and what to call that variant. */
export type Variant = [weights: RegExp, description: string];

export function refuseVariants(tensors: Expression[], variants: Variant[]): void {
	for (const [pattern, description] of variants) {
		const tensor = tensors.find(({name}) => pattern.test(name))?.name;
		if (tensor !== undefined) {
			const message = `The model has ${description} (${tensor}), which ckptop does not convert.`;
			throw new UserError('unsupported-layout', message, {tensor});
		}
	}
}

/** Leaves out the weights for multi-token prediction, which the main model does not use. */
export function withoutMtp(tensors: Expression[], isMtp: (name: string) => boolean, warnings: string[]): Expression[] {
	const dropped = tensors.map(({name}) => name).filter(name => isMtp(name));
	if (dropped.length > 0) {
		warnings.push(`Left out the weights for multi-token prediction (${listSome(dropped, 2)}).`);
	}

	return tensors.filter(({name}) => !isMtp(name));
}
