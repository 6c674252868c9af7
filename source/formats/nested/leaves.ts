import {corrupt} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import type {Tensor} from '../../checkpoint/model.js';
import {
	type Value, asDict, asList,
} from '../../codecs/pickle/values.js';
import {isTensor, viewOf} from '../../codecs/torch/views.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {tensorOfView} from '../reading/add-files.js';

export type Key = string | number;

/** One value of a nested state dict, wherever that is stored. */
export type Leaf = {
	path: Key[];
	tensor?: Tensor;
	/** A tensor of a kind that has no plain bytes: sparse, quantised or sharded in its own way. */
	isOpaque?: boolean;
	/** As a value to pickle. It may have to be read first. */
	value: () => Value;
};

export type Entry = {path: Key[]; value: Value};

/** Flattens dicts, and lists that hold more than plain values, as DCP does. */
export function entriesOf(root: Value, file: string): Entry[] {
	const entries: Entry[] = [];
	const ancestors = new Set<Value>();
	let visits = 0;
	const visit = (value: Value, path: Key[]): void => {
		// A small pickle can refer to one dict so often that its tree is vast.
		requireWithin(file, 'values', ++visits === visitsBeforeCounting ? treeSize(root, new Map(), 0) : visits, limits.tensors);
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

const visitsBeforeCounting = 2 ** 16;

// Counts each shared dict once, so it is quick however vast the tree is.
function treeSize(value: Value, sizes: Map<Value, number>, depth: number): number {
	const children = sizes.has(value) || depth > limits.nesting ? undefined : childrenOf(value);
	if (children) {
		sizes.set(value, 1);
		sizes.set(value, [...children].reduce((sum, [, child]) => sum + treeSize(child, sizes, depth + 1), 1));
	}

	return sizes.get(value) ?? 1;
}

function childrenOf(value: Value): Iterable<[Value, Value]> | undefined {
	const members = asDict(value);
	if (members) {
		return members.size > 0 ? members : undefined;
	}

	const items = asList(value);
	return items?.some(item => isTensor(item) || asDict(item) !== undefined) ? items.entries() : undefined;
}

/** The leaves of one torch.save file. */
export function leavesOf(builder: CheckpointBuilder, root: Value, file: string): Leaf[] {
	return entriesOf(root, file).map(({path, value}) => {
		const name = path.join('.');
		const view = viewOf(value, file, name);
		return {
			path, tensor: view && tensorOfView(builder, name, view), isOpaque: !view && isTensor(value), value: () => value,
		};
	});
}
