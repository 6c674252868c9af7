// A quantiser finds its scales as it writes its codes. Where both go into one file, the weight is then read only once.
import {sameNumbers} from '../core/box.js';
import {operationOf} from './operands.js';
import type {PlanAction} from './portions.js';
import type {Step} from './steps.js';

/** Leaves out each copy that another can write on its way. The actions must be free to run in any order. */
export function withByproducts(actions: PlanAction[]): PlanAction[] {
	const computed = actions.flatMap(action =>
		action.kind === 'copy' && 'operation' in action.tensor && sameNumbers(action.box.size, action.tensor.shape)
			? [{action, node: action.tensor}]
			: []);
	const makers = new Map(computed
		.filter(({node}) => operationOf(node).byproduct)
		.map(maker => [maker.node.inputs, maker]));
	const changes = new Map<PlanAction, PlanAction[]>();
	for (const {action, node} of computed) {
		const maker = makers.get(node.inputs);
		const isInSameFile = maker?.action.to.path === action.to.path;
		if (maker && isInSameFile && operationOf(maker.node).byproduct!.operation === node.operation) {
			changes.set(action, []).set(maker.action, [{...maker.action, byproductAt: action.to.at}]);
			makers.delete(node.inputs);
		}
	}

	return changes.size === 0 ? actions : actions.flatMap(action => changes.get(action) ?? [action]);
}

/** What a step writes beside its own box. */
export function byproductBytesOf({tensor, box, byproductAt}: Step & {kind: 'copy'}): number {
	return byproductAt !== undefined && 'operation' in tensor
		? operationOf(tensor).byproduct!.bytesWith(tensor, box)
		: 0;
}
