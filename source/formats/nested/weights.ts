// Decides which dict of tensors, in a nested state dict, is the model.
import {volume} from '../../core/box.js';
import {isFloat} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {named} from '../../core/expression.js';
import type {Tensor} from '../../core/checkpoint.js';
import {getOrInsert} from '../../core/collections.js';
import {listSome} from '../../core/text.js';
import type {Key, Leaf} from '../format.js';
import {mention} from '../../core/mentions.js';

/** Keys under which scripts usually save the model, the likeliest first. */
const modelKeys: Key[] = ['model', 'state_dict', 'model_state_dict', 'module'];

/** A dict that directly holds tensors. */
type Candidate = {path: Key[]; leaves: Leaf[]; elements: number};

export type FoundWeights = {weights: Tensor[]; leaves: Set<Leaf>; warnings: string[]; unconvertible?: string};

export const isStepKey = (key: Key | undefined): boolean => key === 'step' || key === 'global_step';

export function unknownKey(key: string, choices: string[]): UserError {
	const advice = choices.length > 0 ? ` ${mention('key')} may be ${listSome(choices, 8)}.` : '';
	return new UserError('unknown-key', `There are no weights under ${key}.${advice}`, {key, choices});
}

/** `leaves` must not include the optimizer's. `key` is the user's choice: a dict's dotted path, or any key in it. */
export function findWeights(leaves: Leaf[], key: string | undefined): FoundWeights {
	const candidates = findCandidates(leaves);
	const chosen = key === undefined ? candidates[0] : chooseByKey(candidates, key);
	if (!chosen) {
		const isPickledObject = leaves.some(leaf => (leaf.innerTensors?.length ?? 0) > 0);
		const reason = 'its tensors are inside a pickled object, such as a whole module. Save its state_dict() instead';
		return {weights: [], leaves: new Set(), warnings: [], unconvertible: isPickledObject ? reason : undefined};
	}

	const others = key === undefined ? candidates.slice(1).filter(each => looksLikeWeights(each, chosen)) : [];
	const warning = `Took the weights under ${labelOf(chosen)}. `
		+ `There are others under ${listSome(others.map(each => labelOf(each)))}, which ${mention('key')} picks.`;
	const unsupported = chosen.leaves.filter(leaf => leaf.isUnsupported).map(leaf => leaf.path.at(-1)!);
	const kinds = 'sparse, quantised, complex128 or ShardedTensors';
	const reason = `it holds tensors that are ${kinds} (${listSome(unsupported)})`;
	return {
		weights: chosen.leaves.flatMap(({path, tensor}) => tensor ? [named(tensor, String(path.at(-1)))] : []),
		leaves: new Set(chosen.leaves),
		warnings: others.length > 0 ? [warning] : [],
		unconvertible: unsupported.length > 0 ? reason : undefined,
	};
}

const labelOf = ({path}: Candidate): string => path.length === 0 ? '.' : path.join('.');

function chooseByKey(candidates: Candidate[], key: string): Candidate {
	const chosen = candidates.find(each => labelOf(each) === key) ?? candidates.find(each => each.path.includes(key));
	if (!chosen) {
		throw unknownKey(key, candidates.map(each => labelOf(each)));
	}

	return chosen;
}

/** The likeliest to be the model comes first: by its key, then by its size, and then one that is no EMA copy. */
function findCandidates(leaves: Leaf[]): Candidate[] {
	const candidates = new Map<string, Candidate>();
	for (const leaf of leaves) {
		const elements = leaf.tensor ? volume(leaf.tensor.shape) : 0;
		const isNamedTensor = Boolean(leaf.tensor ?? leaf.isUnsupported) && typeof leaf.path.at(-1) === 'string';
		const isStepCounter = leaf.path.length === 1 && isStepKey(leaf.path[0]) && elements === 1;
		if (isNamedTensor && !isStepCounter) {
			const path = leaf.path.slice(0, -1);
			const candidate = getOrInsert(candidates, JSON.stringify(path), () => ({path, leaves: [], elements: 0}));
			candidate.leaves.push(leaf);
			candidate.elements += elements;
		}
	}

	return [...candidates.values()].toSorted((a, b) =>
		(keyRank(a) - keyRank(b)) || (b.elements - a.elements) || (Number(isEma(a)) - Number(isEma(b))));
}

/** Lower is better: a usual key before any other, and then a shallow dict before a deep one. */
function keyRank({path}: Candidate): number {
	const index = modelKeys.indexOf(path.at(-1) ?? '');
	return index === -1 ? Number.MAX_SAFE_INTEGER : (path.length * modelKeys.length) + index;
}

const isEma = ({path}: Candidate): boolean => path.some(key => /(?:^|_)ema(?:_|$)/i.test(String(key)));

/** Whether a candidate is another model or a part of one, and not, say, RNG state or a history of losses. */
function looksLikeWeights({path, leaves}: Candidate, chosen: Candidate): boolean {
	const firstName = chosen.leaves[0]!.path.at(-1);
	const isCopy = leaves.some(leaf => leaf.path.at(-1) === firstName);
	const hasMatrix = leaves.some(({tensor}) => tensor && isFloat(tensor.dtype) && tensor.shape.length > 1);
	return isCopy || hasMatrix || path.some(key => modelKeys.includes(key));
}
