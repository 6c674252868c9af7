// Reads pickled tensors. Torch pickles one as a call to a `_rebuild_*` function with a storage, a shape and strides.
import {span, volume} from '../../../core/box.js';
import {type Dtype, fromTorchName, widthOf} from '../../../core/dtypes.js';
import {corrupt} from '../../../core/errors.js';
import {isCount, limits, requireShape, requireWithin} from '../../../core/limits.js';
import {Global, Instance, Tuple, type Value, asDict, asIntegers, asList, classOf} from '../pickle/values.js';
import {Storage} from './storage.js';

/** A dense tensor as a view of a storage. `offset` is in bytes from the storage's start; strides are in elements. */
export type StorageView = {dtype: Dtype; shape: number[]; strides: number[]; offset: number; storage: Storage};

/** Whether a value is a tensor of any kind, including the sparse, quantised and sharded ones that `viewOf` skips. */
export function isTensor(value: Value | undefined): value is Instance {
	if (!(value instanceof Instance && value.callee instanceof Global)) {
		return false;
	}

	const {module, name} = value.callee;
	return (module.startsWith('torch') && name.startsWith('_rebuild_')) || name === 'ShardedTensor';
}

const deepestWrapping = 4;

/** Given a Parameter or an instance of a tensor subclass, the call that rebuilds the tensor inside it. */
export function unwrapTensor(value: Instance): Instance {
	let call = value;
	for (let depth = 0; depth < deepestWrapping; depth++) {
		const name = classOf(call) ?? '';
		const [first, , parameters] = call.arguments;
		const isSubclass = name === '_rebuild_from_type_v2' && first instanceof Global && parameters instanceof Tuple;
		if (name.startsWith('_rebuild_parameter') && first instanceof Instance) {
			call = first;
		} else if (isSubclass && first.name.startsWith('_rebuild_tensor')) {
			call = new Instance(first, parameters.items);
		} else {
			break;
		}
	}

	return call;
}

/** Undefined unless the value is a dense tensor whose stored bytes are its values. `path` and `name` are for errors. */
export function viewOf(value: Value | undefined, path: string, name: string): StorageView | undefined {
	const stored = readDenseTensor(value, path, name);
	return stored?.isPlain ? stored.view : undefined;
}

/**
The numbers that a dense tensor stores, even where they are not its values. That is enough to look for NaN in them.
Complex32 and complex128 read as pairs of floats, and a negated or conjugated view as what it is a view of.
*/
export function storedNumbersOf(value: Value | undefined, path: string, name: string): StorageView | undefined {
	return readDenseTensor(value, path, name)?.view;
}

export function dtypeOf(value: Value | undefined): Dtype | undefined {
	return value instanceof Global ? fromTorchName(value.name) : undefined;
}

/** The dtype of the real and imaginary parts, for the complex types that safetensors lacks. */
const complexParts = new Map<string, Dtype>([['complex32', 'F16'], ['ComplexDoubleStorage', 'F64']]);

type DenseTensor = {view: StorageView; isPlain: boolean};

function readDenseTensor(value: Value | undefined, path: string, name: string): DenseTensor | undefined {
	const call = isTensor(value) ? unwrapTensor(value) : undefined;
	if (!call || !/^_rebuild_tensor(?:_v[23])?$/.test(classOf(call) ?? '')) {
		return undefined;
	}

	const [storage, offset, size, stride] = call.arguments;
	const shape = requireShape(path, name, asList(size));
	const strides = asIntegers(stride);
	const hasStrides = strides?.length === shape.length && strides.every(each => isCount(each));
	if (!(storage instanceof Storage) || !isCount(offset) || !hasStrides) {
		throw corrupt(path, `describes ${name} with a malformed storage, offset or strides.`, name);
	}

	// Version 3 adds the dtype as the seventh argument, before the flags.
	const hasDtype = classOf(call) === '_rebuild_tensor_v3';
	const type = hasDtype ? call.arguments[6] : storage.type;
	const part = type instanceof Global ? complexParts.get(type.name) : undefined;
	if (part) {
		const pairs = {shape: [...shape, 2], strides: [...strides.map(each => each * 2), 1]};
		const view = {dtype: part, storage, offset: offset * 2 * widthOf(part), ...pairs};
		return {view: requireInsideStorage(view, path, name), isPlain: false};
	}

	const dtype = hasDtype ? dtypeOf(type) : storage.dtype;
	const flags = asDict(call.arguments[hasDtype ? 7 : 6]);
	const isNegatedOrConjugated = [...flags?.values() ?? []].includes(true);
	if (!dtype) {
		return undefined;
	}

	const view = {dtype, shape, strides, offset: offset * widthOf(dtype), storage};
	return {view: requireInsideStorage(view, path, name), isPlain: !isNegatedOrConjugated};
}

function requireInsideStorage(view: StorageView, path: string, name: string): StorageView {
	const {dtype, shape, strides, offset, storage} = view;
	const elements = volume(shape);
	if (elements > 0 && offset + (span(shape, strides) * widthOf(dtype)) > storage.length) {
		throw corrupt(path, `describes ${name} as reaching past the end of its storage.`, name);
	}

	const repeated = elements - (storage.length / widthOf(dtype));
	requireWithin(path, `repeated elements for ${name}`, repeated, limits.repeatedElements);
	return view;
}
