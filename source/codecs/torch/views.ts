import {span, volume} from '../../checkpoint/box.js';
import {type Dtype, fromTorchName, widthOf} from '../../checkpoint/dtypes.js';
import {corrupt} from '../../checkpoint/errors.js';
import {
	isCount, limits, requireShape, requireWithin,
} from '../../checkpoint/limits.js';
import {
	Global, Instance, Tuple, type Value, asDict, asIntegers, asList, classOf,
} from '../pickle/values.js';
import {Storage} from './storage.js';

/** A pickled tensor. `offset` is in bytes from the storage's start, and strides are in elements. */
export type View = {dtype: Dtype; shape: number[]; strides: number[]; offset: number; storage: Storage};

/** Whether a value is any kind of tensor, even one that `viewOf` cannot read: sparse, quantised, sharded or a wrapper. */
export function isTensor(value: Value | undefined): value is Instance {
	const name = classOf(value) ?? '';
	return (name.startsWith('_rebuild_') && ((value as Instance).callee as Global).module.startsWith('torch')) || name === 'ShardedTensor';
}

/** Looks through a Parameter or a tensor subclass to the call that makes its data. */
export function unwrap(value: Instance): Instance {
	let call = value;
	for (let depth = 0; depth < 4; depth++) {
		const [first, , parameters] = call.arguments;
		if (classOf(call)?.startsWith('_rebuild_parameter') && first instanceof Instance) {
			call = first;
		} else if (classOf(call) === '_rebuild_from_type_v2' && parameters instanceof Tuple && first instanceof Global && first.name.startsWith('_rebuild_tensor')) {
			call = new Instance(first, parameters.items);
		} else {
			break;
		}
	}

	return call;
}

/** Undefined unless the value is an ordinary dense tensor. Proves that it lies within its storage. */
export function viewOf(value: Value | undefined, path: string, name: string): View | undefined {
	const call = isTensor(value) ? unwrap(value) : undefined;
	if (!call || !/^_rebuild_tensor(_v[23])?$/.test(classOf(call) ?? '')) {
		return undefined;
	}

	const [storage, offset, size, stride] = call.arguments;
	const strides = asIntegers(stride);
	const shape = requireShape(path, name, asList(size));
	if (!(storage instanceof Storage) || !isCount(offset) || strides?.length !== shape.length || !strides.every(each => isCount(each))) {
		throw corrupt(path, `describes ${name} with a malformed storage, offset or strides.`, name);
	}

	const [type, flags] = classOf(call) === '_rebuild_tensor_v3' ? call.arguments.slice(6) : [undefined, call.arguments[6]];
	const dtype = type === undefined ? storage.dtype : dtypeOf(type);
	// The `neg` and `conj` flags mean that the stored values are not the tensor's.
	if (!dtype || [...asDict(flags)?.values() ?? []].includes(true)) {
		return undefined;
	}

	const view = {
		dtype, shape, strides, offset: offset * widthOf(dtype), storage,
	};
	requireInside(view, path, name);
	return view;
}

export const dtypeOf = (value: Value | undefined): Dtype | undefined => value instanceof Global ? fromTorchName(value.name) : undefined;

function requireInside({dtype, shape, strides, offset, storage}: View, path: string, name: string): void {
	const elements = volume(shape);
	if (elements > 0 && offset + (span(shape, strides) * widthOf(dtype)) > storage.length) {
		throw corrupt(path, `describes ${name} as reaching past the end of its storage.`, name);
	}

	requireWithin(path, `repeated elements for ${name}`, elements - (storage.length / widthOf(dtype)), limits.repeatedElements);
}
