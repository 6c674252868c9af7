// Reads DCP's `.metadata`: a pickle that lists each tensor's chunks, and the byte range in which each chunk is stored.
import type {Box} from '../../core/box.js';
import type {Dtype} from '../../core/dtypes.js';
import {UserError, corrupt} from '../../core/errors.js';
import type {StoredFile} from '../../core/file-table.js';
import {isCount, limits, requireShape, requireWithin} from '../../core/limits.js';
import {getOrInsert} from '../../core/collections.js';
import {grouped} from '../../core/text.js';
import {readPickle} from '../codecs/pickle/read.js';
import {type Dict, Instance, type Value, asDict, asList, attribute, classOf} from '../codecs/pickle/values.js';
import {dtypeOf} from '../codecs/torch/views.js';
import {withByteSource} from '../../storage/byte-source.js';
import type {Key} from '../format.js';
import {Rows} from './rows.js';

/** A byte range of a data file, which is known by its index in `Metadata.files`. */
export type StoredRange = {file: number; offset: number; length: number};

/** One entry of the flattened state dict. */
export type MetadataItem = {
	key: string;
	/** The keys that led to it before it was flattened. */
	path: Key[];
	/** Undefined for a pickled value. The dtype is undefined if safetensors has none like it. */
	tensor?: {dtype: Dtype | undefined; shape: number[]; chunks: Box[]};
	/** Where each chunk is stored, by its offsets joined with commas. */
	ranges: Map<string, StoredRange>;
};

const isKey = (value: Value): value is Key => typeof value === 'string' || typeof value === 'number';

/**
A checkpoint from many ranks has millions of chunks, each pickled as several objects, and those would not fit in memory.
So each is folded into a row of numbers as soon as it is unpickled, and `items` unfolds one tensor at a time.
*/
export class Metadata {
	readonly path: string;
	/** The names of the data files, and the length that each must have. */
	readonly files: Array<{name: string; length: number}> = [];
	/** A chunk's offsets, followed by its sizes. */
	private readonly chunks = new Rows();
	/** A link to the same key's previous row; a file's number, an offset and a length; and a chunk's offsets. */
	private readonly ranges = new Rows();
	/** For each key, a link to its last row in `ranges`. A link is a position counted from 1, so 0 leads nowhere. */
	private readonly lastRanges = new Map<string, number>();
	private readonly fileNumbers = new Map<string, number>();
	private readonly descriptions: Dict;
	private readonly paths: Dict | undefined;

	constructor(file: StoredFile) {
		this.path = file.path;
		const root = this.unpickle(file);
		this.descriptions = asDict(attribute(root, 'state_dict_metadata')) ?? this.malformed('list of tensors');
		this.paths = asDict(attribute(root, 'planner_data'));
		// Every proper entry has been taken out of it.
		if (asDict(attribute(root, 'storage_data'))?.size !== 0) {
			this.malformed('storage table');
		}
	}

	* items(): Generator<MetadataItem> {
		// The paths are in the state dict's order. The descriptions are in the order of the ranks that saved them.
		const inOrder = [...this.paths?.keys() ?? []].filter(key => this.descriptions.has(key));
		for (const key of new Set([...inOrder, ...this.descriptions.keys()])) {
			if (typeof key !== 'string') {
				this.malformed('key');
			}

			const description = this.descriptions.get(key)!;
			const path = asList(this.paths?.get(key))?.filter(part => isKey(part));
			yield {
				key,
				path: path?.length ? path : [key],
				tensor: classOf(description) === 'BytesStorageMetadata' ? undefined : this.readTensor(key, description),
				ranges: this.rangesOf(key),
			};
		}
	}

	private unpickle(file: StoredFile): Value {
		requireWithin(file.path, 'bytes', file.size, limits.pickleBytes);
		const folds = new Map<string, (instance: Instance) => Value>([
			['ChunkStorageMetadata', chunk => this.foldChunk(chunk)],
			// Megatron also keeps each rank's plan here.
			['WriteItem', () => null],
		]);
		const takesItem = (index: Value, info: Value): boolean => this.takesRange(index, info);
		const {value, end} = withByteSource(file, source => readPickle(source, file.path, {folds, takesItem}));
		if (end !== file.size) {
			const statement = `is ${grouped(file.size)} bytes, but its pickle ends after ${grouped(end)}.`;
			throw corrupt(file.path, `${statement} Something was written to it after the save.`);
		}

		return value;
	}

	private foldChunk(chunk: Instance): number {
		const offsets = this.requireCounts(asList(attribute(chunk, 'offsets')), 'chunk');
		const sizes = this.requireCounts(asList(attribute(chunk, 'sizes')), 'chunk');
		return this.chunks.add([...offsets, ...sizes]);
	}

	private takesRange(index: Value, info: Value): boolean {
		if (classOf(index) !== 'MetadataIndex' || classOf(info) !== '_StorageInfo') {
			return false;
		}

		if (asList(attribute(info, 'transform_descriptors'))?.length) {
			const message = `${this.path} says that the chunks are compressed, which ckptop does not read. `
				+ 'Save without the compression extension.';
			throw new UserError('unsupported-layout', message, {path: this.path});
		}

		const key = this.requireName(attribute(index, 'fqn'));
		// A pickled value has no offsets.
		const offsets = this.requireCounts(asList(attribute(index, 'offset')) ?? [], 'index');
		const range = this.requireCounts([attribute(info, 'offset'), attribute(info, 'length')], 'byte range');
		const name = this.requireName(attribute(info, 'relative_path'));
		const file = getOrInsert(this.fileNumbers, name, () => this.files.push({name, length: 0}) - 1);
		this.files[file]!.length = Math.max(this.files[file]!.length, range[0]! + range[1]!);
		this.lastRanges.set(key, this.ranges.add([this.lastRanges.get(key) ?? 0, file, ...range, ...offsets]) + 1);
		return true;
	}

	private readTensor(key: string, description: Value): MetadataItem['tensor'] {
		const shape = requireShape(this.path, key, asList(attribute(description, 'size')));
		// Torch pickles the properties as a tuple. Older releases gave them ordinary attributes.
		const properties = attribute(description, 'properties');
		const asTuple = properties instanceof Instance ? asList(properties.state) : undefined;
		const dtype = attribute(properties, 'dtype') ?? asTuple?.[0];
		const positions = asList(attribute(description, 'chunks')) ?? this.malformed('list of chunks');
		const chunks = positions.map(position => {
			const row = this.chunks.at(position);
			if (row?.length !== 2 * shape.length) {
				this.malformed(`chunk of ${key}`);
			}

			return {start: row.slice(0, shape.length), size: row.slice(shape.length)};
		});
		return {dtype: dtypeOf(dtype), shape, chunks};
	}

	private rangesOf(key: string): MetadataItem['ranges'] {
		const rows: number[][] = [];
		for (let link = this.lastRanges.get(key) ?? 0; link > 0; link = rows.at(-1)![0]!) {
			rows.push(this.ranges.at(link - 1)!);
		}

		return new Map(rows.toReversed().map(([, file, offset, length, ...offsets]) =>
			[offsets.join(','), {file: file!, offset: offset!, length: length!}]));
	}

	private requireName(name: Value | undefined): string {
		return typeof name === 'string' ? name : this.malformed('name');
	}

	private requireCounts(values: unknown[] | undefined, what: string): number[] {
		return values?.every(value => isCount(value)) ? values : this.malformed(what);
	}

	private malformed(what: string): never {
		throw corrupt(this.path, `has a malformed ${what}.`);
	}
}
