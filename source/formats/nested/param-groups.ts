import {getOrInsert} from '../../core/collections.js';
import {type Dict, type Value, asDict, asList} from '../codecs/pickle/values.js';
import {writePickle} from '../codecs/pickle/write.js';
import type {Key} from '../format.js';
import {unsupportedOptimizer} from '../reshard-target.js';
import type {GroupLeaf} from './optimizer-leaves.js';

const dictOrEmpty = (value: Value): Dict => asDict(value) ?? new Map<Value, Value>();

/** Puts an optimizer's `param_groups` together again from its leaves. */
export function readParameterGroups(leaves: GroupLeaf[]): Dict[] {
	// The key is a group's index or, in a flattened state dict, a parameter's name.
	const settingsByKey = new Map<Key, Dict>();
	for (const {path: [key, setting, ...deeper], leaf} of leaves) {
		if (key === undefined) {
			return (asList(leaf.value()) ?? []).map(group => dictOrEmpty(group));
		}

		if (deeper.length > 0) {
			throw unsupportedOptimizer(`${leaf.path.join('.')} is a nested setting`);
		}

		if (setting === undefined) {
			settingsByKey.set(key, dictOrEmpty(leaf.value()));
		} else {
			getOrInsert(settingsByKey, key, () => new Map()).set(setting, leaf.value());
		}
	}

	if ([...settingsByKey.keys()].every(key => typeof key === 'number')) {
		return [...settingsByKey].toSorted(([a], [b]) => Number(a) - Number(b)).map(([, group]) => group);
	}

	return groupByEqualSettings(settingsByKey);
}

// Flattening gives each parameter its own copy of its group's settings.
function groupByEqualSettings(settingsByParameter: Map<Key, Dict>): Dict[] {
	const groups = new Map<string, Dict>();
	for (const [parameter, settings] of settingsByParameter) {
		const sorted = new Map([...settings].toSorted(([a], [b]) => (a as string) < (b as string) ? -1 : 1));
		// A setting that is a tensor has not been read. Its id is the parameter's name, so it never equals another.
		const pickled = writePickle(sorted, {idOf: () => parameter}).toString('latin1');
		const group = getOrInsert(groups, pickled, () => new Map(settings).set('params', []));
		(group.get('params') as Value[]).push(parameter);
	}

	return [...groups.values()];
}
