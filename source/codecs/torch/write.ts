import {Buffer} from 'node:buffer';
import {denseStrides, volume} from '../../checkpoint/box.js';
import {type Dtype, torchNames, widthOf} from '../../checkpoint/dtypes.js';
import {
	type BytesSegment, type CopySegment, type Output, copyOfBytes,
} from '../../engine/plan.js';
import {
	Global, Instance, Tuple, type Value,
} from '../pickle/values.js';
import {type WriteOptions, writePickle} from '../pickle/write.js';
import {zipSegments} from '../zip/write.js';
import {Storage, storageClasses} from './storage.js';

/** A torch.save file of a graph, whose storages are new ones or those of archives that a checkpoint has taken in. */
export function archiveOutput(name: string, root: Value, replace?: WriteOptions['replace']): Output {
	const keys = new Map<Storage, string>();
	const pickle = writePickle(root, {
		replace,
		idOf(value) {
			const storage = value as Storage;
			keys.set(storage, keys.get(storage) ?? String(keys.size));
			return storage.idUnder(keys.get(storage)!);
		},
	});

	return {
		name,
		segments: zipSegments([
			{name: 'archive/data.pkl', content: literal(pickle)},
			{name: 'archive/byteorder', content: literal(Buffer.from('little'))},
			...[...keys].map(([storage, key]) => ({name: `archive/data/${key}`, content: contentOf(storage)})),
			{name: 'archive/version', content: literal(Buffer.from('3\n'))},
		]),
	};
}

/** A dense tensor whose bytes come from a box of another. */
export const tensorValue = (segment: CopySegment, device: Value = 'cpu'): Instance => newTensor(segment, segment.dtype, segment.box.size, device);

/** A small dense tensor from values in hand. */
export function literalTensor(values: Int32Array | Float32Array, shape: number[]): Instance {
	return newTensor(literal(new Uint8Array(values.buffer)), values instanceof Int32Array ? 'I32' : 'F32', shape, 'cpu');
}

const literal = (data: Uint8Array): BytesSegment => ({kind: 'bytes', data});

function newTensor(content: BytesSegment | CopySegment, dtype: Dtype, shape: number[], device: Value): Instance {
	const typed = [...storageClasses].find(([, each]) => each === dtype)?.[0];
	const storage = typed === undefined
		? new Storage('', new Global('torch.storage', 'UntypedStorage'), device, volume(shape) * widthOf(dtype))
		: new Storage('', new Global('torch', typed), device, volume(shape));
	storage.content = content;
	// Torch counts an empty axis as 1 in its strides.
	const strides = denseStrides(shape.map(length => Math.max(1, length)));
	const parameters = [storage, 0, new Tuple(shape), new Tuple(strides), false, new Instance(new Global('collections', 'OrderedDict'), [])];
	return typed === undefined
		? new Instance(new Global('torch._utils', '_rebuild_tensor_v3'), [...parameters, new Global('torch', torchNames[dtype])])
		: new Instance(new Global('torch._utils', '_rebuild_tensor_v2'), parameters);
}

function contentOf({content, home, length}: Storage): BytesSegment | CopySegment {
	if (content ?? length === 0) {
		return content ?? literal(new Uint8Array());
	}

	if (!home) {
		throw new Error('A storage is to be copied from a file that was never taken in.');
	}

	return copyOfBytes('a saved value', home, length);
}
