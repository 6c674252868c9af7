import {type Dtype, widthOf} from '../../checkpoint/dtypes.js';
import {corrupt} from '../../checkpoint/errors.js';
import {isCount} from '../../checkpoint/limits.js';
import type {FileTable} from '../../checkpoint/file-table.js';
import type {BytesSegment, CopySegment} from '../../engine/plan.js';
import {
	Global, Persistent, type Value, asList, tuple,
} from '../pickle/values.js';

/** The dtypes that have a storage class. The others live in an UntypedStorage. */
export const storageClasses = new Map<string, Dtype>([
	['FloatStorage', 'F32'],
	['DoubleStorage', 'F64'],
	['HalfStorage', 'F16'],
	['BFloat16Storage', 'BF16'],
	['LongStorage', 'I64'],
	['IntStorage', 'I32'],
	['ShortStorage', 'I16'],
	['CharStorage', 'I8'],
	['ByteStorage', 'U8'],
	['BoolStorage', 'BOOL'],
	['ComplexFloatStorage', 'C64'],
]);

/** The bytes behind one or more tensors. */
export class Storage extends Persistent {
	readonly type: Global;
	readonly device: Value;
	readonly count: number;
	/** Where it lies in the file that it was read from. */
	offset = 0;
	length = 0;
	crc: number | undefined;
	/** Its region and its offset there, once a checkpoint has taken the file in. */
	home?: {fileTable: FileTable; region: number; offset: number};
	/** What fills it, if it is new. */
	content?: BytesSegment | CopySegment;

	constructor(key: string, type: Global, device: Value, count: number) {
		super(key);
		this.type = type;
		this.device = device;
		this.count = count;
	}

	/** Undefined for classes that safetensors has no dtype for, such as the quantised ones. */
	get dtype(): Dtype | undefined {
		return this.type.name === 'UntypedStorage' ? 'U8' : storageClasses.get(this.type.name);
	}

	get expectedLength(): number | undefined {
		return this.dtype && this.count * widthOf(this.dtype);
	}

	idUnder(key: string): Value {
		return tuple('storage', this.type, key, this.device, this.count);
	}
}

/** Makes one Storage for each key that a pickle's persistent ids name. */
export function storageResolver(path: string, storages: Map<string, Storage>): (id: Value) => Value {
	return id => {
		const [tag, type, key, device, count, view] = asList(id) ?? [];
		// A legacy file saved from a whole model has the source of its classes as ids too.
		if (tag === 'module') {
			return type ?? null;
		}

		if (tag !== 'storage' || !(type instanceof Global) || typeof key !== 'string' || !isCount(count) || (view ?? null) !== null) {
			throw corrupt(path, 'refers to something that is not a torch storage.');
		}

		const storage = storages.get(key) ?? new Storage(key, type, device ?? 'cpu', count);
		storages.set(key, storage);
		if (storage.type.name === type.name) {
			return storage;
		}

		// Torch lets one key serve two types only when it is empty.
		if (count > 0) {
			throw corrupt(path, `gives storage ${key} two types.`);
		}

		return new Storage(key, type, device ?? 'cpu', 0);
	};
}
