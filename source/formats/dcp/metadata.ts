import {UserError, corrupt} from '../../checkpoint/errors.js';
import {
	isCount, limits, requireShape, requireWithin,
} from '../../checkpoint/limits.js';
import type {Box} from '../../checkpoint/box.js';
import type {Dtype} from '../../checkpoint/dtypes.js';
import type {StoredFile} from '../../checkpoint/file-table.js';
import {readPickle} from '../../codecs/pickle/read.js';
import {
	Instance, type Value, asDict, asIntegers, asList, attribute, classOf,
} from '../../codecs/pickle/values.js';
import {dtypeOf} from '../../codecs/torch/views.js';
import {readHead} from '../../storage/byte-source.js';
import type {Key} from '../nested/leaves.js';

/** A byte range of one of `Metadata.files`. */
export type Range = {file: number; offset: number; length: number};

export type Item = {
	key: string;
	path: Key[];
	/** Absent for a pickled value. The dtype is absent where safetensors has none like it. */
	tensor?: {dtype: Dtype | undefined; shape: number[]; chunks: Box[]};
	/** By a chunk's offsets, joined with commas. */
	ranges: Map<string, Range>;
};

export type Metadata = {
	files: string[];
	/** The length that each file must have. */
	lengths: number[];
	/** Made one at a time, since a wide checkpoint's chunks would not fit in memory as objects. */
	items: () => Generator<Item>;
};

/** Lists of whole numbers, stored end to end and known by their position. */
class Rows {
	private numbers = new Float64Array(1024);
	private length = 0;

	add(row: number[]): number {
		const at = this.length;
		this.length += row.length + 1;
		if (this.length > this.numbers.length) {
			const larger = new Float64Array(this.length * 2);
			larger.set(this.numbers);
			this.numbers = larger;
		}

		this.numbers[at] = row.length;
		for (const [index, number] of row.entries()) {
			this.numbers[at + 1 + index] = number;
		}

		return at;
	}

	at(position: Value): number[] | undefined {
		if (!isCount(position) || position >= this.length) {
			return undefined;
		}

		const row: number[] = [];
		for (let at = position + 1; at <= position + this.numbers[position]! && at < this.length; at++) {
			row.push(this.numbers[at]!);
		}

		return row;
	}
}

/** Reads `.metadata`, folding its per-chunk objects into rows of numbers as they are unpickled. */
export function readMetadata(file: StoredFile): Metadata {
	const malformed = (what: string): never => {
		throw corrupt(file.path, `has a malformed ${what}.`);
	};

	const counts = (values: unknown[] | undefined, what: string): number[] => values?.every(value => isCount(value)) ? values : malformed(what);
	const [chunks, indices, ranges] = [new Rows(), new Rows(), new Rows()];
	const keys = new Map<Value, number>();
	const files = new Map<Value, number>();
	const numberOf = (names: Map<Value, number>, name: Value | undefined): number => typeof name === 'string' ? names.get(name) ?? (names.set(name, names.size).size - 1) : malformed('name');

	const folds = new Map<string, (instance: Instance) => Value>([
		['ChunkStorageMetadata', chunk => chunks.add([...counts(asList(attribute(chunk, 'offsets')), 'chunk'), ...counts(asList(attribute(chunk, 'sizes')), 'chunk')])],
		['MetadataIndex', index => indices.add([numberOf(keys, attribute(index, 'fqn')), ...counts(asList(attribute(index, 'offset')) ?? [], 'index')])],
		['_StorageInfo', info => {
			if (asList(attribute(info, 'transform_descriptors'))?.length) {
				throw new UserError('uncoded', `${file.path} says that the chunks are compressed, which ckptop does not read. Save without the compression extension.`);
			}

			return ranges.add([numberOf(files, attribute(info, 'relative_path')), ...counts([attribute(info, 'offset'), attribute(info, 'length')], 'byte range')]);
		}],
	]);

	requireWithin(file.path, 'bytes', file.size, limits.pickleBytes);
	const {value: root, end} = readPickle(readHead(file, file.size), file.path, {folds});
	if (end !== file.size) {
		throw corrupt(file.path, 'goes on after the end of its pickle.');
	}

	const described = asDict(attribute(root, 'state_dict_metadata')) ?? malformed('list of tensors');
	const paths = asDict(attribute(root, 'planner_data'));
	const lengths = [...files].map(() => 0);
	const stored = [...keys].map((): Value[] => []);
	for (const [index, range] of asDict(attribute(root, 'storage_data')) ?? malformed('storage table')) {
		const [number, offset, length] = ranges.at(range) ?? [];
		(stored[indices.at(index)?.[0] ?? -1] ?? malformed('storage table')).push(index, range);
		lengths[number ?? -1] = Math.max(lengths[number!] ?? malformed('storage table'), offset! + length!);
	}

	function readTensor(key: string, description: Value): Item['tensor'] {
		const shape = requireShape(file.path, key, asIntegers(attribute(description, 'size')));
		const properties = attribute(description, 'properties');
		const dtype = attribute(properties, 'dtype') ?? (properties instanceof Instance ? asList(properties.state)?.[0] : undefined);
		return {
			dtype: dtypeOf(dtype),
			shape,
			chunks: (asList(attribute(description, 'chunks')) ?? malformed('list of chunks')).map(position => {
				const row = chunks.at(position);
				return row?.length === 2 * shape.length ? {start: row.slice(0, shape.length), size: row.slice(shape.length)} : malformed(`chunk of ${key}`);
			}),
		};
	}

	function * items(): Generator<Item> {
		// The paths are in the state dict's order. The descriptions are in that of the ranks that saved them.
		for (const name of new Set([...[...paths?.keys() ?? []].filter(name => described.has(name)), ...described.keys()])) {
			const description = described.get(name)!;
			const key = typeof name === 'string' ? name : malformed('key');
			const pairs = stored[keys.get(key) ?? -1] ?? [];
			const found = new Map<string, Range>();
			for (let at = 0; at < pairs.length; at += 2) {
				const [number, offset, length] = ranges.at(pairs[at + 1]!)!;
				found.set(indices.at(pairs[at]!)!.slice(1).join(','), {file: number!, offset: offset!, length: length!});
			}

			const path = asList(paths?.get(key))?.filter(part => typeof part === 'string' || typeof part === 'number');
			yield {
				key, path: path?.length ? path : [key], tensor: classOf(description) === 'BytesStorageMetadata' ? undefined : readTensor(key, description), ranges: found,
			};
		}
	}

	return {files: [...files.keys()] as string[], lengths, items};
}
