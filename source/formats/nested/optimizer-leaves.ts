// Finds which leaves of a nested state dict belong to an optimizer, and which part of its state dict each one is.
import type {Key, Leaf} from '../format.js';

/** A leaf under `state`. It is nested if its slot is a dict or a list, and not a single value. */
export type StateLeaf = {parameter: Key; slot: string; leaf: Leaf; isNested: boolean};

/** A leaf under `param_groups`, and its path from there. */
export type GroupLeaf = {path: Key[]; leaf: Leaf};

export type OptimizerLeaves = {
	optimizerCount: number;
	state: StateLeaf[];
	groups: GroupLeaf[];
	/** Leaves outside both sections, such as a mixed-precision wrapper's master weights. */
	others: Leaf[];
};

// `get_optimizer_state_dict` can flatten the keys, as in `state.layers.0.weight.exp_avg`.
const sectionKey = /^(?:state|param_groups)(?:\.|$)/;
const groupsKey = /^param_groups(?:\.|$)/;
const flattenedKey = /^(\w+)\.(.+)\.([^.]+)$/s;
// A key such as `optimized_model` names a model.
const optimizerKey = /^optim(?!i[sz]ed)/;
// Megatron joins a leaf's whole path into one key.
const megatronKey = /^(?:chained_\d+\.)?optim\w*\.(?:state|param_groups|distributed)\b/;

const prefixId = (path: Key[], length: number): string => JSON.stringify(path.slice(0, length));

/** The paths of the dicts that have `param_groups`. Each is an optimizer's state dict, whatever key it lies under. */
function findRoots(leaves: Leaf[]): Set<string> {
	const roots = new Set<string>();
	for (const {path} of leaves) {
		const index = path.findIndex(key => groupsKey.test(String(key)));
		if (index !== -1) {
			roots.add(prefixId(path, index));
		}
	}

	return roots;
}

/** Where in `path` one of these optimizers' sections begins, or -1. A script's own key may be called `state` too. */
function sectionIndex(path: Key[], roots: Set<string>): number {
	return path.findIndex((key, index) => sectionKey.test(String(key)) && roots.has(prefixId(path, index)));
}

/** Where `path` has a key that names an optimizer, or -1. */
function optimizerKeyIndex(path: Key[]): number {
	return path.findIndex((key, index) =>
		index < path.length - 1 ? optimizerKey.test(String(key)) : megatronKey.test(String(key)));
}

/** The leaves in a dict that is shaped like an optimizer's state dict, or under a key that names an optimizer. */
export function selectOptimizerLeaves(leaves: Leaf[]): Set<Leaf> {
	const roots = findRoots(leaves);
	// A config or a scheduler may have `param_groups` too, but not beside a `state`.
	const rootsWithState = new Set<string>();
	for (const {path} of leaves) {
		const index = sectionIndex(path, roots);
		if (index !== -1 && !groupsKey.test(String(path[index]))) {
			rootsWithState.add(prefixId(path, index));
		}
	}

	const isInOptimizer = (path: Key[]): boolean =>
		optimizerKeyIndex(path) !== -1 || sectionIndex(path, rootsWithState) !== -1;
	return new Set(leaves.filter(({path}) => isInOptimizer(path)));
}

/** Sorts the leaves of one or more optimizers by the section that they are in. */
export function sortOptimizerLeaves(leaves: Leaf[]): OptimizerLeaves {
	const roots = findRoots(leaves);
	const optimizers = new Set<string>();
	const state: StateLeaf[] = [];
	const groups: GroupLeaf[] = [];
	const others: Leaf[] = [];
	for (const leaf of leaves) {
		const index = roots.size > 0 ? sectionIndex(leaf.path, roots) : stateIndexWithoutGroups(leaf.path);
		if (index === -1) {
			others.push(leaf);
			continue;
		}

		optimizers.add(prefixId(leaf.path, index));
		const key = leaf.path[index]!;
		const unflattened = flattenedKey.exec(String(key))?.slice(1) ?? [key];
		const [section, ...path] = [...unflattened, ...leaf.path.slice(index + 1)];
		if (section === 'param_groups') {
			groups.push({path, leaf});
		} else if (path.length > 1) {
			state.push({parameter: path[0]!, slot: path.slice(1).join('.'), leaf, isNested: path.length > 2});
		} else if (leaf.tensor ?? leaf.isUnsupported) {
			others.push(leaf);
		}
	}

	return {optimizerCount: optimizers.size, state, groups, others};
}

function stateIndexWithoutGroups(path: Key[]): number {
	const optimizerIndex = optimizerKeyIndex(path);
	return path.findIndex((key, index) => index > optimizerIndex && sectionKey.test(String(key)));
}
