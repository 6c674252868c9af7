// Reads what FileSystemWriter saves: `.metadata`, and `.distcp` files that are torch archives laid end to end.
import {largest, volume} from '../../core/box.js';
import {corrupt, incomplete, unlessDamaged} from '../../core/errors.js';
import {addRegion} from '../../core/file-table.js';
import {limits, requireWithin} from '../../core/limits.js';
import type {Tensor} from '../../core/checkpoint.js';
import {PieceList} from '../../core/pieces.js';
import {groupBy} from '../../core/collections.js';
import type {Value} from '../codecs/pickle/values.js';
import {readArchive} from '../codecs/torch/read.js';
import {tensorValue} from '../codecs/torch/write.js';
import {copyOf, copyOfBytes} from '../../engine/plan.js';
import {withByteSource} from '../../storage/byte-source.js';
import {describeFile} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {formatShape} from '../../core/text.js';
import type {Key, Leaf, PickledObject, OpenOptions} from '../format.js';
import {type TakenFile, crcRegion, requireStatedLength, takeFile} from '../reading/add-files.js';
import {type CheckpointBuilder, type RankFile, rankFiles} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {checkCoverage, isSameHeader} from '../reading/tensor-set.js';
import {takeInnerTensors} from '../nested/leaves.js';
import {metadataName, rankMetadataFile, rankOfDataFile} from './files.js';
import {type MetadataItem, Metadata, type StoredRange} from './metadata.js';

export type Distcp = {leaves: Leaf[]; objects: Map<string, PickledObject>; worldSize: number};

/** A metadata file and its data files. One that is missing or has the wrong length is undefined. */
type Index = {metadata: Metadata; files: Array<TakenFile | undefined>};

/** An item, and the index that lists it. */
type ListedItem = Index & {item: MetadataItem};

/** No chunk is opened here. Each becomes a region of the file table, which a worker opens when it reads the tensor. */
export function readDistcp(
	builder: CheckpointBuilder,
	directory: string,
	names: string[],
	options: OpenOptions,
): Distcp {
	const metadataFiles = listMetadataFiles(builder, directory, names);
	const allMetadata = metadataFiles.flatMap(file => {
		const read = (): Metadata => new Metadata(takeFile(builder, {path: file.path}));
		return metadataFiles.length === 1 ? read() : builder.attempt(read, file.rank) ?? [];
	});
	const ranksWithMetadata = largest(metadataFiles.map(({rank}) => rank + 1));
	const worldSize = Math.max(countRanks(directory, names, allMetadata), ranksWithMetadata);
	requireWithin(path.join(directory, metadataName), 'ranks', worldSize, limits.worldSize);

	const indexes = allMetadata.map(metadata => ({metadata, files: takeDataFiles(builder, metadata, worldSize)}));
	const leaves: Leaf[] = [];
	const objects = new Map<string, PickledObject>();
	for (const listings of itemsByKey(indexes)) {
		const {key, path: keys, tensor} = listings[0]!.item;
		if (tensor) {
			leaves.push(readTensor(builder, listings));
		} else {
			const object = readObject(builder, listings);
			const innerTensors = object && options.optimizer ? tensorsInObject(builder, listings[0]!, object) : [];
			leaves.push({path: keys, innerTensors, value: object?.value ?? (() => null)});
			if (object) {
				objects.set(key, object);
			}
		}
	}

	// Nothing lists the ranks that wrote their own metadata, so a gap means that the last of them are missing.
	const gapStatus = names.includes(metadataName) ? 'corrupt' : 'incomplete';
	checkCoverage(builder, leaves.flatMap(leaf => leaf.tensor ?? []), gapStatus);
	return {leaves, objects, worldSize};
}

// Like torch, this prefers the global metadata to that of single ranks.
function listMetadataFiles(builder: CheckpointBuilder, directory: string, names: string[]): RankFile[] {
	const global = path.join(directory, metadataName);
	if (names.includes(metadataName)) {
		return [{rank: 0, path: global}];
	}

	if (!names.some(name => rankMetadataFile.test(name))) {
		const consequence = 'the save has not finished, and without it the layout is unknown';
		throw incomplete(global, `is missing. It is written last, so ${consequence}.`);
	}

	const worldSize = largest(names.map(name => Number(rankMetadataFile.exec(name)?.[1] ?? rankOfDataFile(name)))) + 1;
	requireWithin(global, 'ranks', worldSize, limits.worldSize);
	return builder.present(rankFiles(worldSize, rank => path.join(directory, `__${rank}${metadataName}`)), worldSize);
}

/**
The world size is not recorded. A rank with nothing to save leaves an empty file, or none, and torch does not need it.
A file with data that the metadata does not list is left over from an earlier save, and does not count.
*/
function countRanks(directory: string, names: string[], allMetadata: Metadata[]): number {
	const listed = new Set(allMetadata.flatMap(({files}) => files.map(({name}) => name)));
	const isEmpty = (name: string): boolean => describeFile(path.join(directory, name))?.size === 0;
	const idle = names.filter(name => name.endsWith('.distcp') && !listed.has(name) && isEmpty(name));
	return largest([...listed, ...idle].map(name => rankOfDataFile(name))) + 1;
}

function takeDataFiles(builder: CheckpointBuilder, metadata: Metadata, worldSize: number): Index['files'] {
	const directory = path.dirname(metadata.path);
	const wanted = metadata.files.map(({name, length}) => ({
		rank: rankOfDataFile(name),
		path: namedFile(directory, name, metadata.path),
		length,
	}));
	const present = new Set(builder.present(wanted, worldSize));
	const take = (request: RankFile & {length: number}): TakenFile => {
		const file = takeFile(builder, request);
		requireStatedLength(file, request.length, path.basename(metadata.path));
		return file;
	};

	return wanted.map(request => present.has(request) ? builder.attempt(() => take(request), request.rank) : undefined);
}

/** For each key, how every index lists it. One index is unfolded an item at a time, to save memory. */
function * itemsByKey(indexes: Index[]): Generator<ListedItem[]> {
	if (indexes.length === 1) {
		for (const item of indexes[0]!.metadata.items()) {
			yield [{...indexes[0]!, item}];
		}

		return;
	}

	const listings = indexes.flatMap(index => [...index.metadata.items()].map(item => ({...index, item})));
	yield * groupBy(listings, ({item}) => item.key).values();
}

/** Adds a region for each of an item's archives, so that its CRCs are checked. Returns them by the chunks' offsets. */
function addArchiveRegions({fileTable}: CheckpointBuilder, {item, files}: ListedItem): Map<string, number> {
	const regions = new Map<string, number>();
	for (const [offsets, {file, offset, length}] of item.ranges) {
		if (files[file]) {
			regions.set(offsets, addRegion(fileTable, {file: files[file].index, offset, length, kind: 'archive'}));
		}
	}

	return regions;
}

function reportUnstored(builder: CheckpointBuilder, {item, metadata}: ListedItem, what: string): void {
	const statement = `lists ${what}, but its storage table does not say where that lies.`;
	builder.report(corrupt(metadata.path, statement, item.key));
}

function readTensor(builder: CheckpointBuilder, listings: ListedItem[]): Leaf {
	const {key, path: keys, tensor: description} = listings[0]!.item;
	const {dtype, shape} = description!;
	const pieces = dtype && new PieceList({dtype, shape});
	// Without collectives, nothing keeps several ranks from saving the same chunk.
	const earlierChunks = new Set<string>();
	for (const listing of listings) {
		const {tensor, ranges} = listing.item;
		const regions = addArchiveRegions(builder, listing);
		if (!tensor || tensor.dtype !== dtype || (dtype && !isSameHeader({...tensor, dtype}, {dtype, shape}))) {
			builder.unconvertible ??= `its ranks saved different tensors under the one name ${key}`;
			continue;
		}

		const unstored = tensor.chunks.find(({start, size}) => volume(size) > 0 && !ranges.has(start.join(',')));
		if (unstored) {
			reportUnstored(builder, listing, `${key} at ${formatShape(unstored.start)}`);
		}

		for (const box of tensor.chunks) {
			const offsets = box.start.join(',');
			const region = regions.get(offsets);
			if (region !== undefined && volume(box.size) > 0) {
				pieces?.add(box, {region, offset: 0}, listings.length > 1 && earlierChunks.has(offsets));
				earlierChunks.add(offsets);
			}
		}
	}

	if (!dtype) {
		return {path: keys, isUnsupported: true, value: () => null};
	}

	return leafOfTensor(keys, {name: key, dtype, shape, fileTable: builder.fileTable, ...pieces!.tables()});
}

// This is a function of its own so that its closure does not keep the tensor's list of chunks in memory.
function leafOfTensor(keys: Key[], tensor: Tensor): Leaf {
	return {path: keys, tensor, value: () => tensorValue(copyOf(tensor))};
}

/** Undefined if its file is damaged. Where several ranks saved it, the lowest rank's is read. */
function readObject(builder: CheckpointBuilder, listings: ListedItem[]): PickledObject | undefined {
	for (const listing of listings) {
		addArchiveRegions(builder, listing);
		if (listing.item.ranges.size === 0) {
			reportUnstored(builder, listing, listing.item.key);
		}
	}

	const {item: {key, ranges}, files} = listings[0]!;
	const [range] = ranges.values();
	const file = range && files[range.file];
	return file && {
		value: () => readValue(builder, file, range),
		segment() {
			const region = crcRegion(builder, file, {...range, crc: undefined});
			return copyOfBytes(key, {fileTable: builder.fileTable, region, offset: 0}, range.length);
		},
	};
}

// An archive with one Python number in it is about this long. Those are numerous, and each would cost a read.
const longestScalarArchive = 1300;

/** DCP pickles whatever is no tensor, dict or list, such as a tuple of tensors or a NumPy array. */
function tensorsInObject(builder: CheckpointBuilder, {item, files}: ListedItem, object: PickledObject): Tensor[] {
	const [range] = item.ranges.values();
	const take = () =>
		takeInnerTensors(builder, {path: item.path, value: object.value()}, files[range!.file]!.path, new Set());
	// The workers check the archive's CRCs, and say more exactly what is damaged.
	return range!.length > longestScalarArchive ? unlessDamaged(take) ?? [] : [];
}

function readValue(builder: CheckpointBuilder, file: TakenFile, range: StoredRange): Value {
	const {root, storages} = withByteSource({path: file.path, size: range.length}, readArchive, range.offset);
	for (const storage of storages) {
		const {offset, length, crc} = storage;
		const region = crcRegion(builder, file, {offset: range.offset + offset, length, crc});
		storage.location = {fileTable: builder.fileTable, region, offset: 0};
	}

	return root;
}
