import type {OptimizerSlot, Tensor} from '../../core/checkpoint.js';
import {getOrInsert} from '../../core/collections.js';
import {asList} from '../codecs/pickle/values.js';
import type {Key, Leaf, NamedOptimizer, OptimizerState} from '../format.js';
import {cleanName, slotOf} from '../reading/names.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import {type OptimizerLeaves, type StateLeaf, sortOptimizerLeaves} from './optimizer-leaves.js';
import {readParameterGroups} from './param-groups.js';
import {nameParameters} from './parameter-names.js';

export type FoundOptimizer = {
	/** Every tensor of the optimizer. Where a parameter's name is unknown, its number stands in. */
	slots: OptimizerSlot[];
	/** Each parameter's step counter. */
	steps: Leaf[];
	/** The state by parameter name. It throws if that cannot be had exactly. */
	name: () => NamedOptimizer;
};

const isNumeral = (key: Key): boolean => /^\d+$/.test(String(key));

/**
Reads an optimizer's `state` and `param_groups` from its leaves.
`weights` serve to name numbered parameters. They must be in the state dict's order; pass none if that order is lost.
*/
export function findOptimizer(leaves: Leaf[], weights: Tensor[]): FoundOptimizer {
	const sections = sortOptimizerLeaves(leaves);
	// DCP turns every key into text, the parameters' numbers included.
	if (sections.state.every(({parameter}) => isNumeral(parameter)) && !weights.some(({name}) => isNumeral(name))) {
		sections.state = sections.state.map(entry => ({...entry, parameter: Number(entry.parameter)}));
	}

	const isNumbered = sections.state.some(({parameter}) => typeof parameter === 'number');
	const names = isNumbered && sections.optimizerCount === 1 ? nameParameters(sections, weights) : undefined;
	const nameOf = (parameter: Key): string => cleanName(String(names?.get(parameter) ?? parameter));

	return {
		slots: listSlots(sections, nameOf),
		steps: sections.state.filter(({slot}) => slot === 'step').map(({leaf}) => leaf),
		name() {
			requireOnePlainOptimizer(sections);
			if (isNumbered && !names) {
				throw unsupportedOptimizer('it numbers its parameters, and nothing proves which name each number has');
			}

			const note = 'The optimizer numbers its parameters. They were named by their order and shapes.';
			return {...withNames(sections, nameOf), notes: isNumbered ? [note] : []};
		},
	};
}

type NameOf = (parameter: Key) => string;

function listSlots({state, groups, others, optimizerCount}: OptimizerLeaves, nameOf: NameOf): OptimizerSlot[] {
	const parentOf = ({path}: Leaf): string => path.slice(0, -1).join('.');
	// Several optimizers may use the same numbers, so then the whole path is the name.
	const ownerOf = ({parameter, leaf}: StateLeaf): string => optimizerCount > 1 ? parentOf(leaf) : nameOf(parameter);
	// A param group may hold tensors too, such as its learning rate.
	const unowned = [...others, ...groups.map(({leaf}) => leaf)];
	const entries = [
		...state.map(entry => ({...entry, name: ownerOf(entry)})),
		...unowned.map(leaf => ({leaf, slot: String(leaf.path.at(-1)), name: parentOf(leaf)})),
	];
	return entries.flatMap(({leaf: {tensor}, slot, name}) => tensor ? [slotOf(name, slot, tensor)] : []);
}

function withNames(sections: OptimizerLeaves, nameOf: NameOf): Pick<NamedOptimizer, 'state' | 'groups'> {
	const state: OptimizerState = new Map();
	for (const {parameter, slot, leaf} of sections.state) {
		getOrInsert(state, nameOf(parameter), () => new Map()).set(slot, leaf);
	}

	const groups = readParameterGroups(sections.groups).map(group => {
		const parameters = (asList(group.get('params')) ?? []) as Key[];
		return new Map(group).set('params', parameters.map(parameter => nameOf(parameter)));
	});
	return {state, groups};
}

function requireOnePlainOptimizer({optimizerCount, state, groups, others}: OptimizerLeaves): void {
	if (optimizerCount > 1) {
		throw unsupportedOptimizer(`the checkpoint has ${optimizerCount} optimizers`);
	}

	const unusualSlot = state.find(({leaf, isNested}) => isNested || leaf.isUnsupported)?.leaf;
	const strayTensor = others.find(({tensor, isUnsupported}) => (tensor?.shape.length ?? 0) > 0 || isUnsupported);
	const unusual = unusualSlot ?? strayTensor;
	if (unusual) {
		throw unsupportedOptimizer(`${unusual.path.join('.')} is not a plain slot of one parameter`);
	}

	if (groups.length === 0) {
		throw unsupportedOptimizer('it has no param_groups');
	}
}
