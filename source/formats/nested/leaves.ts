// Flattens an unpickled state dict into its leaves.
import {corrupt, nonFinite} from '../../core/errors.js';
import {limits, requireWithin} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {Tuple, type Value, asDict, asList} from '../codecs/pickle/values.js';
import {isTensor, viewOf} from '../codecs/torch/views.js';
import type {Key, Leaf} from '../format.js';
import {tensorOfView} from '../reading/add-files.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {innerViews} from './inner-tensors.js';

export type StateEntry = {path: Key[]; value: Value};

/** The leaves of one torch.save file. */
export function leavesOf(builder: CheckpointBuilder, root: Value, file: string): Leaf[] {
	const entries = entriesOf(root, file);
	// An object may refer back to the state dict around it, whose tensors are leaves already.
	const visited = new Set<Value>([root, ...entries.map(({value}) => value).filter(value => isTensor(value))]);
	return entries.map(({path, value}) => {
		const name = path.join('.');
		const view = viewOf(value, file, name);
		if (view) {
			return {path, tensor: tensorOfView(builder, name || 'the saved tensor', view), value: () => value};
		}

		const innerTensors = takeInnerTensors(builder, {path, value}, file, visited);
		return {path, isUnsupported: isTensor(value), innerTensors, value: () => value};
	});
}

const metricsKey = /^(?:\w+_)?(?:metrics?|history|losses|scores|results|accuracies)(?:_\w+)?$/;

/** Whether a value is a record of results, in which a NaN does no harm: the IoU of a class that never occurs, say. */
export const isUnderMetrics = (path: Key[]): boolean => path.some(key => metricsKey.test(String(key)));

/** The tensors inside a pickled object. It reports a NaN in any NumPy array there. */
export function takeInnerTensors(builder: CheckpointBuilder, entry: StateEntry, file: string, visited: Set<Value>) {
	if (isUnderMetrics(entry.path)) {
		return [];
	}

	const {views, arraysWithNan} = innerViews(entry, file, visited);
	for (const name of arraysWithNan) {
		builder.suspicions.push(nonFinite(file, `has NaN in the NumPy array ${name}.`, name).problem);
	}

	return views.map(({name, view}) => tensorOfView(builder, name, view));
}

/** The tensors among `leaves`, with `place` before their names to tell them from the model's own. */
export function tensorsUnder(place: string, leaves: Leaf[]): Tensor[] {
	return leaves.flatMap(leaf => leaf.tensor ?? []).map(tensor => ({...tensor, name: `${place}:${tensor.name}`}));
}

const visitsBeforeCounting = 2 ** 16;

/** Flattens as DCP does: it enters every dict, and every list that holds tensors or dicts. */
export function entriesOf(root: Value, file: string): StateEntry[] {
	const entries: StateEntry[] = [];
	const ancestors = new Set<Value>();
	let visits = 0;
	const visit = (value: Value, path: Key[]): void => {
		// A small pickle can refer to one dict so often that it flattens to billions of values. Refuse that early.
		visits++;
		const total = visits === visitsBeforeCounting ? countValues(root, new Map(), 0) : visits;
		requireWithin(file, 'values', total, limits.tensors);
		if (path.length > limits.nesting) {
			throw corrupt(file, `nests its values more than ${limits.nesting} deep.`);
		}

		const children = ancestors.has(value) ? undefined : childrenOf(value);
		if (!children) {
			entries.push({path, value});
			return;
		}

		ancestors.add(value);
		for (const [key, child] of children) {
			visit(child, [...path, typeof key === 'number' || typeof key === 'string' ? key : '?']);
		}

		ancestors.delete(value);
	};

	visit(root, []);
	return entries;
}

/** How many values flattening would visit. `counts` remembers each container, so this is quick whatever the result. */
function countValues(value: Value, counts: Map<Value, number>, depth: number): number {
	const children = counts.has(value) || depth > limits.nesting ? undefined : childrenOf(value);
	if (children) {
		counts.set(value, 1);
		counts.set(value, [...children].reduce((sum, [, child]) => sum + countValues(child, counts, depth + 1), 1));
	}

	return counts.get(value) ?? 1;
}

function childrenOf(value: Value): Iterable<[Value, Value]> | undefined {
	const members = asDict(value);
	if (members) {
		return members.size > 0 ? members : undefined;
	}

	// This looks at the items before calling `asList`, which would unpack a long list of numbers.
	const items = value instanceof Tuple ? value.items : value;
	const holdsState = Array.isArray(items) && items.some(item => isTensor(item) || asDict(item) !== undefined);
	return holdsState ? asList(value)!.entries() : undefined;
}
