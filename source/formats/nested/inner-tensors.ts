// The numbers inside pickled objects, which flattening a state dict does not reach.
import {limits} from '../../core/limits.js';
import {Instance, Tuple, type Value, asDict, asList, attribute} from '../codecs/pickle/values.js';
import {type StorageView, storedNumbersOf} from '../codecs/torch/views.js';
import type {Key} from '../format.js';
import {isArrayWithNan} from '../codecs/numpy.js';

/** A NumPy array lies in the pickle itself, so it is scanned here and not by the workers. */
type InnerViews = {views: Array<{name: string; view: StorageView}>; arraysWithNan: string[]};

// A module keeps its tensors and children in these dicts, which its state dict leaves out of the names.
const moduleDicts = new Set<Value>(['_parameters', '_buffers', '_modules']);

/**
The dense tensors anywhere inside a value, such as a pickled module's parameters or a sparse tensor's values.
Each is named by the keys and attributes that lead to it. Values in `visited` are skipped, and the rest added to it.
*/
export function innerViews(leaf: {path: Key[]; value: Value}, file: string, visited: Set<Value>): InnerViews {
	const found: InnerViews = {views: [], arraysWithNan: []};
	// The loop also reaches what it appends. Recursion would overflow the stack on a deeply nested object.
	const queue = [leaf];
	for (const {path, value} of queue) {
		const name = path.join('.') || 'the saved tensor';
		const view = storedNumbersOf(value, file, name);
		if (view) {
			found.views.push({name, view});
			continue;
		}

		if (isArrayWithNan(value)) {
			found.arraysWithNan.push(name);
		}

		for (const [key, child] of partsOf(value)) {
			if (isContainer(child) && !visited.has(child)) {
				visited.add(child);
				const isNamed = typeof key === 'string' && !moduleDicts.has(key) && path.length < limits.nesting;
				queue.push({path: isNamed ? [...path, key] : path, value: child});
			}
		}
	}

	return found;
}

function isContainer(value: Value | undefined): value is Value {
	return Array.isArray(value) || value instanceof Map || value instanceof Tuple || value instanceof Instance;
}

function partsOf(value: Value): Iterable<[Value, Value | undefined]> {
	if (value instanceof Instance) {
		return [value.arguments, value.keywords, value.items, value.entries, value.state].entries();
	}

	if (value instanceof Tuple) {
		return value.items.entries();
	}

	return Array.isArray(value) || value instanceof Map ? value.entries() : [];
}

/** A dict in which each pickled `nn.Module` is replaced by its state dict. */
export function withStateDicts(root: Value): Value {
	const members = [...asDict(root) ?? []].map(([key, value]): [Value, Value] =>
		[key, attribute(value, '_modules') === undefined ? value : new Map(stateDictOf(value, '', new Set()))]);
	return members.length > 0 ? new Map(members) : root;
}

function * stateDictOf(module: Value, prefix: string, above: Set<Value>): Generator<[string, Value]> {
	const membersOf = (name: string) => [...asDict(attribute(module, name)) ?? []]
		.filter((member): member is [string, Value] => typeof member[0] === 'string' && member[1] !== null);
	// A set is pickled as a call with a list, or from protocol 4 by adding its items.
	const set = attribute(module, '_non_persistent_buffers_set');
	const unsaved = set instanceof Instance ? [...asList(set.arguments[0]) ?? [], ...set.items ?? []] : [];
	for (const [name, tensor] of [...membersOf('_parameters'), ...membersOf('_buffers')]) {
		if (!unsaved.includes(name)) {
			yield [prefix + name, tensor];
		}
	}

	for (const [name, child] of above.size < limits.nesting ? membersOf('_modules') : []) {
		if (!above.has(child)) {
			yield * stateDictOf(child, `${prefix}${name}.`, new Set([...above, module]));
		}
	}
}
