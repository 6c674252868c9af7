import path from 'node:path';
import {largest, volume} from '../../checkpoint/box.js';
import {corrupt, incomplete} from '../../checkpoint/errors.js';
import {limits, requireWithin} from '../../checkpoint/limits.js';
import {PieceList} from '../../checkpoint/pieces.js';
import {addRegion} from '../../checkpoint/file-table.js';
import {formatShape} from '../../text/format.js';
import type {Value} from '../../codecs/pickle/values.js';
import {requireLength} from '../../codecs/safetensors.js';
import {refuseLfsPointer} from '../../codecs/signatures.js';
import {readArchive} from '../../codecs/torch/read.js';
import {tensorValue} from '../../codecs/torch/write.js';
import {withByteSource} from '../../storage/byte-source.js';
import {isFile, listDirectory} from '../../storage/files.js';
import {copyOf} from '../../engine/plan.js';
import type {Leaf} from '../nested/leaves.js';
import {type CheckpointBuilder, ranksOf} from '../reading/builder.js';
import {namedFile} from '../reading/names.js';
import {type TakenFile, takeFile} from '../reading/add-files.js';
import {proveCovered} from '../reading/tensor-set.js';
import {type Item, type Metadata, readMetadata} from './metadata.js';

export const metadataName = '.metadata';

const rankIn = (name: string): number => Number(/^__(\d+)_\d+\.distcp$/.exec(name)?.[1] ?? 0);

/** Reads one directory of `.metadata` and `.distcp` files. No chunk is opened: each is a region that a worker opens when it gets there. */
export function readDistcp(builder: CheckpointBuilder, directory: string): {leaves: Leaf[]; worldSize: number} {
	const file = path.join(directory, metadataName);
	if (!isFile(file)) {
		throw incomplete(file, 'is missing. It is written last, so the save has not finished, and without it the layout is unknown.');
	}

	const metadata = readMetadata(takeFile(builder, {path: file}));
	const {files, worldSize} = takeDataFiles(builder, metadata, file);
	const leaves: Leaf[] = [];
	for (const item of metadata.items()) {
		leaves.push(readItem(builder, item, files, file));
	}

	proveCovered(builder, leaves.flatMap(leaf => leaf.tensor ?? []));
	return {leaves, worldSize};
}

function takeDataFiles(builder: CheckpointBuilder, metadata: Metadata, index: string): {files: Array<TakenFile | undefined>; worldSize: number} {
	const directory = path.dirname(index);
	const names = listDirectory(directory);
	const ranks = new Set([...metadata.files, ...names.filter(name => name.endsWith('.distcp'))].map(name => rankIn(name)));
	const worldSize = largest(ranks) + 1;
	requireWithin(index, 'ranks', worldSize, limits.worldSize);

	const wanted = metadata.files.map(name => ({rank: rankIn(name), path: namedFile(directory, name, index)}));
	// Torch gives even a rank with nothing to save a file. Megatron, known by its metadata.json, does not.
	const idle = names.includes('metadata.json') || wanted.length === 0 ? [] : ranksOf(worldSize).filter(rank => !ranks.has(rank));
	const present = new Set(builder.present([...wanted, ...idle.map(rank => ({rank, path: path.join(directory, `__${rank}_0.distcp`)}))], worldSize));
	const files = wanted.map((request, number) => {
		const file = present.has(request) ? takeFile(builder, request) : undefined;
		const isWhole = file?.size === metadata.lengths[number];
		if (file && !isWhole) {
			builder.attempt(() => {
				withByteSource(file, refuseLfsPointer);
				requireLength(file, metadata.lengths[number]!, metadataName);
			}, request.rank);
		}

		return isWhole ? file : undefined;
	});
	return {files, worldSize};
}

function readItem(builder: CheckpointBuilder, {key, path: keys, tensor: described, ranges}: Item, files: Array<TakenFile | undefined>, index: string): Leaf {
	const {fileTable} = builder;
	const regions = new Map<string, number>();
	for (const [offsets, {file, offset, length}] of ranges) {
		if (files[file]) {
			regions.set(offsets, addRegion(fileTable, {
				file: files[file].index, offset, length, kind: 'archive',
			}));
		}
	}

	const lacking = described ? described.chunks.find(({start, size}) => volume(size) > 0 && !ranges.has(start.join(','))) : ranges.size === 0 && {start: []};
	if (lacking) {
		builder.report(corrupt(index, `lists ${key}${described ? ` at ${formatShape(lacking.start)}` : ''}, but its storage table does not say where that lies.`, key));
	}

	if (!described) {
		const [range] = ranges.values();
		return {path: keys, value: () => range && files[range.file] ? readValue(builder, files[range.file]!, range) : null};
	}

	const {dtype, shape, chunks} = described;
	if (!dtype) {
		return {path: keys, isOpaque: true, value: () => null};
	}

	const pieces = new PieceList({dtype, shape});
	for (const box of chunks) {
		const region = regions.get(box.start.join(','));
		if (region !== undefined) {
			pieces.add(box, {region, offset: 0});
		}
	}

	const tensor = {
		name: key, dtype, shape, fileTable, ...pieces.tables(),
	};
	return leafOfTensor(keys, tensor);
}

// Apart from `readItem`, so that the closure does not keep that tensor's chunks alive.
const leafOfTensor = (keys: Leaf['path'], tensor: NonNullable<Leaf['tensor']>): Leaf => ({path: keys, tensor, value: () => tensorValue(copyOf(tensor))});

function readValue({fileTable}: CheckpointBuilder, file: TakenFile, {offset, length}: {offset: number; length: number}): Value {
	const {root, storages} = withByteSource({path: file.path, size: length}, readArchive, offset);
	for (const storage of storages) {
		storage.home = {
			fileTable,
			offset: 0,
			region: addRegion(fileTable, {
				file: file.index, offset: offset + storage.offset, length: storage.length, kind: storage.crc === undefined ? 'plain' : 'crc32', digest: storage.crc,
			}),
		};
	}

	return root;
}
