import {Buffer} from 'node:buffer';
import {denseStrides, volume} from '../../../core/box.js';
import {type Dtype, torchNames, widthOf} from '../../../core/dtypes.js';
import {type BytesSegment, type CopySegment, type Output, type Segment, copyOfBytes} from '../../../engine/plan.js';
import {getOrInsert} from '../../../core/collections.js';
import {Global, Instance, Tuple, type Value} from '../pickle/values.js';
import {type PickleOptions, writePickle} from '../pickle/write.js';
import {zipSegments} from '../zip/write.js';
import {Storage, storageClasses} from './storage.js';

/**
The file that torch.save would write for `root`.
Its tensors may be new ones, or ones that were read from a file in a checkpoint's file table.
*/
export function archiveOutput(name: string, root: Value, replace?: PickleOptions['replace']): Output {
	return {name, segments: archiveSegments(root, {replace})};
}

export type ArchiveOptions = Pick<PickleOptions, 'replace'> & {
	/** Keeps CRC numbers unique where several archives share a file. Give the number of segments before this one. */
	firstCrc?: number;
};

export function archiveSegments(root: Value, {replace, firstCrc}: ArchiveOptions = {}): Segment[] {
	const keys = new Map<Storage, string>();
	const pickle = writePickle(root, {
		replace,
		idOf(value) {
			const storage = value as Storage;
			return storage.persistentId(getOrInsert(keys, storage, () => String(keys.size)));
		},
	});

	return zipSegments([
		{name: 'archive/data.pkl', content: literal(pickle)},
		{name: 'archive/byteorder', content: literal(Buffer.from('little'))},
		...[...keys].map(([storage, key]) => ({name: `archive/data/${key}`, content: contentOf(storage)})),
		{name: 'archive/version', content: literal(Buffer.from('3\n'))},
	], firstCrc);
}

/** A dense tensor whose bytes the engine produces. */
export function tensorValue(segment: CopySegment, {device = 'cpu'} = {}): Instance {
	return newTensor(segment, segment.dtype, segment.box.size, device);
}

/** A small dense tensor whose values are in memory. */
export function literalTensor(values: Int32Array | Float32Array, shape: number[]): Instance {
	const dtype = values instanceof Int32Array ? 'I32' : 'F32';
	return newTensor(literal(new Uint8Array(values.buffer)), dtype, shape, 'cpu');
}

/** The strides of a contiguous tensor. Torch counts an empty axis as 1 in them. */
export const torchStrides = (shape: number[]): Tuple => new Tuple(denseStrides(shape.map(size => Math.max(1, size))));

const literal = (data: Uint8Array): BytesSegment => ({kind: 'bytes', data});

function newTensor(content: Segment, dtype: Dtype, shape: number[], device: string): Instance {
	const storageClass = [...storageClasses].find(([, each]) => each === dtype)?.[0];
	const storage = storageClass === undefined
		? new Storage('', new Global('torch.storage', 'UntypedStorage'), device, volume(shape) * widthOf(dtype))
		: new Storage('', new Global('torch', storageClass), device, volume(shape));
	storage.content = content;

	const backwardHooks = new Instance(new Global('collections', 'OrderedDict'), []);
	const parameters = [storage, 0, new Tuple(shape), torchStrides(shape), false, backwardHooks];
	if (storageClass === undefined) {
		const torchDtype = new Global('torch', torchNames[dtype]);
		return new Instance(new Global('torch._utils', '_rebuild_tensor_v3'), [...parameters, torchDtype]);
	}

	return new Instance(new Global('torch._utils', '_rebuild_tensor_v2'), parameters);
}

function contentOf({content, location, length}: Storage): Segment {
	if (content) {
		return content;
	}

	if (length === 0) {
		return literal(new Uint8Array());
	}

	if (!location) {
		throw new Error('A storage is to be copied from a file that is in no file table.');
	}

	return copyOfBytes('a saved value', location, length);
}
