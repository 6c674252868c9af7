// A merge works on the decoded base. If it changed no quantised weight, those are written as they were stored.
import {groupBy} from '../../core/collections.js';
import {type Expression, isStored, isView} from '../../core/expression.js';
import {pathsOf, withSettingOf} from '../config.js';
import type {SavedModel} from '../model.js';
import {isDequantised} from '../precision.js';
import {quantisationFile, quantisationKey} from './scheme.js';

export function withUnchangedCodesKept(model: SavedModel): SavedModel {
	const {quantisedBase: base, config} = model;
	if (!base?.config || !config || pathsOf(base.config, quantisationKey).length === 0) {
		return model;
	}

	const plain = new Set<Expression>(base.decoded.filter(tensor => isStored(tensor)));
	const decodedNames = new Set(base.decoded.filter(tensor => !plain.has(tensor)).map(({name}) => name));
	const baseNames = new Set(base.decoded.map(({name}) => name));
	const unchanged = model.tensors.filter(tensor => decodedNames.has(tensor.name) && isOnlyDecoded(tensor));
	// The base's config would have a new linear layer, such as a classifier, loaded as a quantised one.
	if (unchanged.length < decodedNames.size || model.tensors.some(({name}) => !baseNames.has(name))) {
		return model;
	}

	const parts = base.tensors.filter(tensor => !plain.has(tensor));
	const plainGroups = model.shardGroups.map(group => group.filter(name => !decodedNames.has(name)));
	const {dequantised, ...details} = model.details;
	return {
		...model,
		tensors: [...model.tensors.filter(({name}) => !decodedNames.has(name)), ...parts],
		shardGroups: [...plainGroups.filter(group => group.length > 0), ...groupsOfParts(parts)],
		config: withSettingOf(config, quantisationKey, base.config),
		files: [...model.files, ...base.files.filter(({name}) => quantisationFile.test(name))],
		details: {...details, still_quantised: dequantised!.scheme},
	};
}

// Loaders of bitsandbytes need all the parts of a weight in one file.
function groupsOfParts(parts: Expression[]): string[][] {
	const moduleOf = (name: string): string => name.replace(/\.weight\..+$|\.[^.]+$/, '');
	return [...groupBy(parts.map(({name}) => name), name => moduleOf(name)).values()];
}

// Each expert is a view of all the experts of its layer, which must not be gone through again for each.
const areOnlyDecoded = new WeakMap<Expression[], boolean>();

function isOnlyDecoded(tensor: Expression): boolean {
	if (isStored(tensor) || !isView(tensor)) {
		return isDequantised(tensor);
	}

	const answer = areOnlyDecoded.get(tensor.inputs) ?? tensor.inputs.every(input => isOnlyDecoded(input));
	areOnlyDecoded.set(tensor.inputs, answer);
	return answer;
}
