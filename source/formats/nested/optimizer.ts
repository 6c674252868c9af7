import type {OptimizerSlot, Tensor} from '../../checkpoint/model.js';
import {
	type Dict, type Value, asDict, asList,
} from '../../codecs/pickle/values.js';
import {writePickle} from '../../codecs/pickle/write.js';
import type {NamedOptimizer, SlotValue} from '../format.js';
import {cannotRecut} from '../reshard-target.js';
import {cleanName, slotOf} from '../reading/names.js';
import type {Key, Leaf} from './leaves.js';
import {nameByOrder} from './parameter-order.js';

type StateLeaf = {parameter: Key; slot: string; leaf: Leaf; isNested: boolean};

type Sorted = {owners: Set<string>; state: StateLeaf[]; groups: Array<{path: Key[]; leaf: Leaf}>; others: Leaf[]};

export type FoundOptimizer = {slots: OptimizerSlot[]; steps: Leaf[]; name: () => NamedOptimizer};

/**
Reads an optimizer's `state` and `param_groups` from its leaves, be they nested or flattened into dotted keys.
`weights` give numbered parameters their names, so they must be in the state dict's order, or else left out.
*/
export function findOptimizer(leaves: Leaf[], weights: Tensor[]): FoundOptimizer {
	const sorted = sortLeaves(leaves);
	// DCP turns every key into text.
	if (sorted.state.every(({parameter}) => /^\d+$/.test(String(parameter))) && !weights.some(({name}) => /^\d+$/.test(name))) {
		sorted.state = sorted.state.map(entry => ({...entry, parameter: Number(entry.parameter)}));
	}

	const isNumbered = sorted.state.some(({parameter}) => typeof parameter === 'number');
	const names = isNumbered && sorted.owners.size === 1 ? namesOfNumbers(sorted, weights) : undefined;
	const nameOf = (parameter: Key): string => cleanName(String(names?.get(parameter) ?? parameter));

	const slots: OptimizerSlot[] = [...sorted.state, ...sorted.others.map(leaf => ({leaf, parameter: leaf.path.slice(0, -1).join('.'), slot: String(leaf.path.at(-1))}))]
		.flatMap(({parameter, slot, leaf: {tensor, path}}) => {
			const name = sorted.owners.size > 1 ? path.slice(0, -1).join('.') : nameOf(parameter);
			return tensor ? [slotOf(name, slot, tensor)] : [];
		});

	const name = (): NamedOptimizer => {
		requirePlain(sorted);
		if (isNumbered && !names) {
			throw cannotRecut('it numbers its parameters, and nothing proves which name each number has');
		}

		const state = new Map<string, Map<string, SlotValue>>();
		for (const {parameter, slot, leaf} of sorted.state) {
			state.set(nameOf(parameter), (state.get(nameOf(parameter)) ?? new Map<string, SlotValue>()).set(slot, leaf));
		}

		const groups = groupsOf(sorted).map(group => new Map(group).set('params', (asList(group.get('params')) ?? []).map(parameter => nameOf(parameter as Key))));
		return {state, groups, notes: isNumbered ? ['The optimizer numbers its parameters. They were named by their order and shapes.'] : []};
	};

	return {slots, steps: sorted.state.filter(({slot}) => slot === 'step').map(({leaf}) => leaf), name};
}

function sortLeaves(leaves: Leaf[]): Sorted {
	const sorted: Sorted = {
		owners: new Set(), state: [], groups: [], others: [],
	};
	for (const leaf of leaves) {
		const at = leaf.path.findIndex(key => /^(?:state|param_groups)(?:\.|$)/.test(String(key)));
		if (at === -1) {
			sorted.others.push(leaf);
			continue;
		}

		const flattened = /^(\w+)\.(.+)\.([^.]+)$/s.exec(String(leaf.path[at]))?.slice(1);
		const [section, ...path] = [...flattened ?? [leaf.path[at]!], ...leaf.path.slice(at + 1)];
		sorted.owners.add(leaf.path.slice(0, at).join('.'));
		if (section === 'param_groups') {
			sorted.groups.push({path, leaf});
		} else if (path.length > 1) {
			sorted.state.push({
				parameter: path[0]!, slot: path.slice(1).join('.'), leaf, isNested: path.length > 2,
			});
		} else if (leaf.tensor ?? leaf.isOpaque) {
			sorted.others.push(leaf);
		}
	}

	return sorted;
}

function requirePlain({owners, state, groups, others}: Sorted): void {
	const odd = state.find(({leaf, isNested}) => isNested || leaf.isOpaque)?.leaf ?? others.find(leaf => (leaf.tensor?.shape.length ?? 0) > 0 || leaf.isOpaque);
	if (owners.size > 1) {
		throw cannotRecut(`the checkpoint has ${owners.size} optimizers`);
	}

	if (odd) {
		throw cannotRecut(`${odd.path.join('.')} is not a plain slot of one parameter`);
	}

	if (groups.length === 0) {
		throw cannotRecut('it has no param_groups');
	}
}

function groupsOf({groups}: Sorted): Dict[] {
	const byKey = new Map<Key, Dict>();
	for (const {path: [key, ...rest], leaf} of groups) {
		if (key === undefined) {
			return (asList(leaf.value()) ?? []).map(group => asDict(group) ?? new Map<Value, Value>());
		}

		if (rest.length > 1) {
			throw cannotRecut(`${leaf.path.join('.')} is a nested setting`);
		}

		byKey.set(key, rest.length === 0 ? asDict(leaf.value()) ?? new Map<Value, Value>() : (byKey.get(key) ?? new Map<Value, Value>()).set(rest[0]!, leaf.value()));
	}

	if ([...byKey.keys()].every(key => typeof key === 'number')) {
		return [...byKey].toSorted(([a], [b]) => Number(a) - Number(b)).map(([, group]) => group);
	}

	// Flattening gave each parameter its own copy of its group's settings.
	const merged = new Map<string, Dict>();
	for (const [parameter, settings] of byKey) {
		// A setting that is a tensor has not been read, so it is never taken to equal another.
		const id = writePickle(new Map([...settings].toSorted(([a], [b]) => (a as string) < (b as string) ? -1 : 1)), {idOf: () => parameter}).toString('latin1');
		const group = merged.get(id) ?? new Map(settings).set('params', []);
		merged.set(id, group);
		(group.get('params') as Value[]).push(parameter);
	}

	return [...merged.values()];
}

function namesOfNumbers(sorted: Sorted, weights: Tensor[]): Map<Key, string> | undefined {
	const lists = (key: string): Key[][] => sorted.groups.filter(({path}) => path.length === 2 && path[1] === key).map(({leaf}) => (asList(leaf.value()) ?? []) as Key[]);
	const groups = lists('params');
	const numbers = groups.flat();
	const recorded = lists('param_names').flat();
	if (recorded.length > 0 && recorded.length === numbers.length) {
		return new Map(numbers.map((number, index) => [number, String(recorded[index])]));
	}

	// How parameters were dealt out to several groups is the training script's secret.
	if (groups.length !== 1) {
		return undefined;
	}

	const shapes = new Map<Key, number[]>();
	for (const {parameter, leaf: {tensor}} of sorted.state) {
		if (tensor && tensor.shape.length >= (shapes.get(parameter)?.length ?? 0)) {
			shapes.set(parameter, tensor.shape);
		}
	}

	const names = nameByOrder(numbers.map(number => shapes.get(number)), weights);
	return names && new Map(numbers.map((number, index) => [number, names[index]!]));
}
