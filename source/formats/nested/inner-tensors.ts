import {limits} from '../../core/limits.js';
import {Instance, Tuple, type Value} from '../codecs/pickle/values.js';
import {type StorageView, storedNumbersOf} from '../codecs/torch/views.js';
import type {Key} from '../format.js';

type NamedView = {name: string; view: StorageView};

// A module keeps its tensors and children in these dicts, which its state dict leaves out of the names.
const moduleDicts = new Set<Value>(['_parameters', '_buffers', '_modules']);

/**
The dense tensors anywhere inside a value, such as a pickled module's parameters or a sparse tensor's values.
Each is named by the keys and attributes that lead to it. Values in `visited` are skipped, and the rest added to it.
*/
export function innerViews(leaf: {path: Key[]; value: Value}, file: string, visited: Set<Value>): NamedView[] {
	const found: NamedView[] = [];
	// The loop also reaches what it appends. Recursion would overflow the stack on a deeply nested object.
	const queue = [leaf];
	for (const {path, value} of queue) {
		const name = path.join('.') || 'the saved tensor';
		const view = storedNumbersOf(value, file, name);
		if (view) {
			found.push({name, view});
			continue;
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
