import {volume} from '../../checkpoint/box.js';
import {isFloat} from '../../checkpoint/dtypes.js';
import {UserError} from '../../checkpoint/errors.js';
import type {Tensor} from '../../checkpoint/model.js';
import {listSome} from '../../text/format.js';
import type {Key, Leaf} from './leaves.js';

const preferredKeys: Key[] = ['model', 'state_dict', 'model_state_dict', 'module'];

type Candidate = {path: Key[]; leaves: Leaf[]; elements: number};

export type FoundWeights = {weights: Tensor[]; leaves: Set<Leaf>; warnings: string[]; unconvertible?: string};

export const isStepKey = (key: Key | undefined): boolean => key === 'step' || key === 'global_step';

/** Picks, of the dicts that directly hold tensors, the one that is the model. `leaves` are those outside the optimizer. */
export function findWeights(leaves: Leaf[], key: string | undefined): FoundWeights {
	const candidates = candidatesIn(leaves);
	const chosen = key === undefined ? candidates[0] : candidates.find(each => labelOf(each) === key) ?? candidates.find(each => each.path.includes(key));
	if (!chosen) {
		if (key !== undefined) {
			throw new UserError('uncoded', `There are no weights under ${key}.${candidates.length > 0 ? ` --key may be ${listSome(candidates.map(each => labelOf(each)), 8)}.` : ''}`);
		}

		return {weights: [], leaves: new Set(), warnings: []};
	}

	const others = key === undefined ? candidates.filter(each => each !== chosen && looksLikeWeights(each, chosen)).map(each => labelOf(each)) : [];
	const opaque = chosen.leaves.filter(leaf => leaf.isOpaque).map(leaf => leaf.path.at(-1)!);
	return {
		weights: chosen.leaves.flatMap(({path, tensor}) => tensor ? [{...tensor, name: String(path.at(-1))}] : []),
		leaves: new Set(chosen.leaves),
		warnings: others.length > 0 ? [`Took the weights under ${labelOf(chosen)}. There are others under ${listSome(others)}, which --key picks.`] : [],
		unconvertible: opaque.length > 0 ? `it holds tensors that are sparse, quantised, complex128 or ShardedTensors (${listSome(opaque)})` : undefined,
	};
}

const labelOf = ({path}: Candidate): string => path.length === 0 ? '.' : path.join('.');

// Best first.
function candidatesIn(leaves: Leaf[]): Candidate[] {
	const candidates = new Map<string, Candidate>();
	for (const leaf of leaves) {
		const elements = leaf.tensor ? volume(leaf.tensor.shape) : 0;
		const isCounter = leaf.path.length === 1 && isStepKey(leaf.path[0]) && elements === 1;
		if ((leaf.tensor ?? leaf.isOpaque) && typeof leaf.path.at(-1) === 'string' && !isCounter) {
			const path = leaf.path.slice(0, -1);
			const id = JSON.stringify(path);
			const candidate = candidates.get(id) ?? {path, leaves: [], elements: 0};
			candidates.set(id, candidate);
			candidate.leaves.push(leaf);
			candidate.elements += elements;
		}
	}

	const preference = ({path}: Candidate): number => {
		const index = preferredKeys.indexOf(path.at(-1) ?? '');
		return index === -1 ? Number.MAX_SAFE_INTEGER : (path.length * preferredKeys.length) + index;
	};

	const isAverage = ({path}: Candidate): number => Number(path.some(key => /(?:^|_)ema(?:_|$)/i.test(String(key))));
	return [...candidates.values()].toSorted((a, b) => (preference(a) - preference(b)) || (b.elements - a.elements) || (isAverage(a) - isAverage(b)));
}

function looksLikeWeights({leaves}: Candidate, chosen: Candidate): boolean {
	const firstName = chosen.leaves[0]!.path.at(-1);
	return leaves.some(({path, tensor}) => path.at(-1) === firstName || (tensor !== undefined && isFloat(tensor.dtype) && tensor.shape.length > 1));
}
