import {unlessDamaged} from '../core/errors.js';
import type {Dict, Value} from '../formats/codecs/pickle/values.js';
import {viewOf} from '../formats/codecs/torch/views.js';
import type {Leaf, OpenCheckpoint} from '../formats/format.js';
import {takeArchive, takeFile, tensorOfView} from '../formats/reading/add-files.js';
import {CheckpointBuilder} from '../formats/reading/builder.js';
import {numberOf} from '../formats/reading/scalar.js';
import {isFile} from '../storage/files.js';
import type {SavedState} from './trainer.js';

function finiteNumberOf(leaf: Pick<Leaf, 'tensor' | 'value'> | undefined): number | undefined {
	const number = leaf && unlessDamaged(() => numberOf(leaf));
	return Number.isFinite(number) ? number : undefined;
}

/** What a torch.save file holds, or undefined if it is missing. It throws on damage. */
export function readSavedState(path: string): SavedState | undefined {
	if (!isFile(path)) {
		return undefined;
	}

	const builder = new CheckpointBuilder();
	const leafOf = (value: Value) => {
		const view = unlessDamaged(() => viewOf(value, path, 'a metric'));
		return {tensor: view && tensorOfView(builder, 'a metric', view), value: () => value};
	};

	const root = takeArchive(builder, takeFile(builder, {path}));
	return {root, numberOf: value => finiteNumberOf(leafOf(value ?? null))};
}

// Lightning's loops.fit_loop.PROGRESS.total.completed is the deepest value that any record needs.
const deepestValue = 5;

/** Puts the values that a reader has found outside the weights and the optimizer back into nested dicts. */
export function stateOf({format, values, problems}: OpenCheckpoint): SavedState | undefined {
	if (!values || problems.length > 0) {
		return undefined;
	}

	const root: Dict = new Map();
	// Each leaf is represented by an empty list, and is read only when its number is asked for.
	const leaves = new Map<Value | undefined, Leaf>();
	for (const leaf of values().filter(({path}) => path.length > 0 && path.length <= deepestValue)) {
		// In DCP each value costs a read, whereas a torch file's are in memory.
		const value = format === 'dcp' || leaf.tensor ? [] : leaf.value();
		if (Array.isArray(value)) {
			leaves.set(value, leaf);
		}

		dictAt(root, leaf.path.slice(0, -1)).set(leaf.path.at(-1)!, value);
	}

	return {root, numberOf: value => finiteNumberOf(leaves.get(value) ?? {value: () => value ?? null})};
}

function dictAt(root: Dict, keys: Value[]): Dict {
	let dict = root;
	for (const key of keys) {
		const known = dict.get(key);
		const child = known instanceof Map ? known : new Map<Value, Value>();
		dict.set(key, child);
		dict = child;
	}

	return dict;
}
