import {type Dtype, widthOf} from '../../../core/dtypes.js';
import {corrupt} from '../../../core/errors.js';
import {isCount} from '../../../core/limits.js';
import type {FileTable} from '../../../core/file-table.js';
import type {Segment} from '../../../engine/plan.js';
import {Global, Persistent, type Value, asList, tuple} from '../pickle/values.js';

/** The dtypes that have a storage class of their own. Torch saves the others in an UntypedStorage. */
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

/** The bytes per element of the storage classes that safetensors has no dtype for. */
const otherElementBytes = new Map([
	['ComplexDoubleStorage', 16],
	['QInt32Storage', 4],
	['QInt8Storage', 1],
	['QUInt8Storage', 1],
	['QUInt4x2Storage', 1],
	['QUInt2x4Storage', 1],
]);

/** A torch storage: the bytes behind one or more tensors. */
export class Storage extends Persistent {
	readonly type: Global;
	readonly device: Value;
	readonly count: number;
	/** Where it lies in the file that it was read from. */
	offset = 0;
	length = 0;
	crc: number | undefined;
	/** Where the engine finds its bytes. It is set when its file is added to a checkpoint's file table. */
	location?: {fileTable: FileTable; region: number; offset: number};
	/** For a storage that is to be written and was never read: what produces its bytes. */
	content?: Segment;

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

	/** Its length in bytes according to the pickle. Undefined for an unknown storage class. */
	get expectedLength(): number | undefined {
		const elementBytes = this.dtype ? widthOf(this.dtype) : otherElementBytes.get(this.type.name);
		return elementBytes === undefined ? undefined : this.count * elementBytes;
	}

	persistentId(key: string): Value {
		return tuple('storage', this.type, key, this.device, this.count);
	}
}

/** Makes one Storage for each key that a pickle's persistent ids name. */
export function storageResolver(path: string, storages: Map<string, Storage>): (id: Value) => Value {
	return id => {
		const [tag, type, key, device, count, view] = asList(id) ?? [];
		// A legacy file that holds a whole module also stores the source code of its classes as persistent ids.
		if (tag === 'module') {
			return type ?? null;
		}

		const isStorage = tag === 'storage' && type instanceof Global && typeof key === 'string' && isCount(count);
		if (!isStorage || (view ?? null) !== null) {
			throw corrupt(path, 'refers to something that is not a torch storage.');
		}

		const storage = storages.get(key) ?? new Storage(key, type, device ?? 'cpu', count);
		storages.set(key, storage);
		if (storage.type.name === type.name) {
			return storage;
		}

		// Torch allows two types for one key only if the storage is empty.
		if (count > 0) {
			throw corrupt(path, `gives storage ${key} two types.`);
		}

		return new Storage(key, type, device ?? 'cpu', 0);
	};
}
