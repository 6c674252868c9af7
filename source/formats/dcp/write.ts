// Writes DCP as one rank would: `.distcp` files of torch.save archives laid end to end, and `.metadata`.
import {type Box, volume, wholeBox, windows} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import type {Expression} from '../../core/expression.js';
import {bytesOf} from '../../core/pieces.js';
import {archiveSegments, tensorValue} from '../codecs/torch/write.js';
import {type BytesSegment, type Deferred, type Output, type Segment, copyOf, segmentBytes} from '../../engine/plan.js';
import type {Key} from '../format.js';
import {metadataName} from './files.js';
import {type ChunkPlace, type WrittenTensor, pickleMetadata} from './write-metadata.js';

/** A rank that needs any of a chunk reads all of it, so large tensors are cut. */
const largestChunk = 32 * (2 ** 20);

/** One worker writes a file from start to end, to compute its CRCs, so there must be files for all of them. */
const preferredFileCount = 16;
const largestFile = 5e9;

export type DcpContents = {
	tensors: Array<{path: Key[]; tensor: Expression}>;
	/** Pickled values by key, each as the segments of its archive. They may not have CRCs still to be computed. */
	objects?: Map<string, Segment[]>;
};

/** No file gets more than `maxFileSize` of tensor data, unless that is less than one element. */
export function dcpOutputs({tensors, objects = new Map()}: DcpContents, maxFileSize = largestFile): Output[] {
	const totalBytes = tensors.reduce((sum, {tensor}) => sum + bytesOf(tensor), 0);
	const preferredFileSize = Math.max(largestChunk, totalBytes / preferredFileCount);
	const files = new DataFiles();

	const written = tensors.map(({path, tensor}): WrittenTensor => {
		// Files end between tensors where they can: a source chunk that two workers share needs a pass to check it.
		files.makeRoom(bytesOf(tensor), Math.min(preferredFileSize, maxFileSize));
		const chunks = chunksOf(tensor, Math.min(largestChunk, maxFileSize)).map(box => {
			const segment = copyOf(tensor, box);
			files.makeRoom(segmentBytes(segment), Math.min(2 * preferredFileSize, maxFileSize));
			return {box, place: files.append(archiveSegments(tensorValue(segment), {firstCrc: files.nextCrc}))};
		});
		return {path, header: tensor, chunks};
	});

	// Keys that are given the very same archive share its place.
	const places = new Map([...new Set(objects.values())].map(archive => [archive, files.append(archive)]));
	const objectPlaces = new Map([...objects].map(([key, archive]) => [key, places.get(archive)!]));
	const metadata = pickleMetadata(written, objectPlaces);
	return [...files.outputs, {name: metadataName, segments: [{kind: 'bytes', data: metadata}]}];
}

function chunksOf({dtype, shape}: Expression, mostBytes: number): Box[] {
	const whole = wholeBox(shape);
	return volume(shape) === 0 ? [whole] : [...windows(whole, Math.max(1, Math.floor(mostBytes / widthOf(dtype))))];
}

class DataFiles {
	readonly outputs: Output[] = [{name: '__0_0.distcp', segments: []}];
	/** A number that no CRC has yet. */
	nextCrc = 0;
	private length = 0;

	/** Starts a new file if `bytes` more would take this one past `limit`. */
	makeRoom(bytes: number, limit: number): void {
		if (this.length > 0 && this.length + bytes > limit) {
			this.outputs.push({name: `__0_${this.outputs.length}.distcp`, segments: []});
			this.length = 0;
		}
	}

	append(archive: Segment[]): ChunkPlace {
		const {name, segments} = this.outputs.at(-1)!;
		const length = archive.reduce((sum, segment) => sum + segmentBytes(segment), 0);
		const place = {file: name, offset: this.length, length};
		segments.push(...withJoinedBytes(archive));
		this.length += length;
		this.nextCrc += archive.length;
		return place;
	}
}

// An archive has a dozen small headers. Joined, they take less memory in the plan and fewer writes.
function withJoinedBytes(segments: Segment[]): Segment[] {
	const runs: Array<BytesSegment[] | Segment> = [];
	for (const segment of segments) {
		const last = runs.at(-1);
		if (segment.kind === 'bytes' && Array.isArray(last)) {
			last.push(segment);
		} else {
			runs.push(segment.kind === 'bytes' ? [segment] : segment);
		}
	}

	return runs.map(run => Array.isArray(run) ? joinBytes(run) : run);
}

function joinBytes(segments: BytesSegment[]): BytesSegment {
	// Buffer.concat would take a slice of Node's shared pool, and keep the rest of that pool alive.
	const data = new Uint8Array(segments.reduce((sum, segment) => sum + segment.data.length, 0));
	const deferred: Deferred[] = [];
	let offset = 0;
	for (const segment of segments) {
		data.set(segment.data, offset);
		for (const value of segment.deferred ?? []) {
			deferred.push({...value, at: offset + value.at});
		}

		offset += segment.data.length;
	}

	return deferred.length > 0 ? {kind: 'bytes', data, deferred} : {kind: 'bytes', data};
}
