import {type Box, denseStrides, intersect, offsetOf, sameNumbers, volume} from '../../core/box.js';
import {type Dtype, widthOf} from '../../core/dtypes.js';
import {DamageError, corrupt, labelOf} from '../../core/errors.js';
import {formatShape} from '../../core/text.js';
import {type ByteSource, createByteSource} from '../../storage/byte-source.js';
import type {StepPiece, StepRegion, StepTensor} from '../steps.js';
import {Checksum, type Expectation} from './checksum.js';
import type {Disk} from './disk.js';
import {gather} from './gather.js';

type ChunkLayout = {dtype: Dtype; shape: number[]; strides: number[]; offset: number};

/** What an `archive` region holds. Offsets count from the region's start. */
export type ArchiveContents = {
	/** Undefined if it was saved without checksums. */
	checks: Expectation[] | undefined;
	tensor?: ChunkLayout;
};

export type OpenArchive = (source: ByteSource) => ArchiveContents;

type Opened = {checksums: Checksum[] | undefined; tensor?: ChunkLayout};

/** Reads boxes of stored tensors into a worker's memory, and hashes the regions that they pass through. */
export class Reader {
	private readonly disk: Disk;
	private readonly openArchive: OpenArchive;
	private readonly hashing = new Map<number, Opened>();
	private readonly recent = new Map<number, Opened>();

	constructor(disk: Disk, openArchive: OpenArchive) {
		this.disk = disk;
		this.openArchive = openArchive;
	}

	/** Puts `box` at `pointer` in row-major order. */
	read(source: StepTensor, box: Box, pointer: number): void {
		const width = widthOf(source.dtype);
		const targetStrides = denseStrides(box.size).map(stride => stride * width);
		let elements = 0;
		for (const piece of source.pieces) {
			const part = intersect(piece, box);
			if (!part) {
				continue;
			}

			const {path, offset} = piece.region;
			const opened = this.open(piece.region, source.name);
			const layout = piece.region.kind === 'archive' ? requireChunk(opened, piece, source) : piece;
			const strides = layout.strides.map(stride => stride * width);
			gather((target, position) => {
				this.readHashed(path, opened.checksums ?? [], target, position);
			}, {
				size: part.size,
				width,
				position: offset + layout.offset + offsetOf(part.start, piece.start, strides),
				strides,
				pointer: pointer + offsetOf(part.start, box.start, targetStrides),
				targetStrides,
			});
			elements += volume(part.size);
		}

		// Otherwise whatever the buffer held before would be taken for the missing elements.
		if (elements !== volume(box.size)) {
			throw corrupt(undefined, `The pieces of ${source.name} do not cover it.`, source.name);
		}

		this.disk.addProgress(elements * width);
	}

	/** Hashes the rest of a region and compares. False if it turns out to have no checksums. */
	check(region: StepRegion, tensor: string | undefined): boolean {
		const {checksums} = this.open(region, tensor);
		this.hashing.delete(region.id);
		const wrong = checksums?.find(checksum => !checksum.isRight());
		if (wrong) {
			const subject = tensor === undefined ? wrong.algorithm : `${wrong.algorithm} for ${tensor}`;
			throw corrupt(region.path, `has a wrong ${subject}: its bytes are not the ones that were saved.`, tensor);
		}

		return checksums !== undefined;
	}

	/** Call after each batch. It keeps only the regions that are still being hashed. */
	forget(): void {
		this.recent.clear();
	}

	private readHashed(path: string, checksums: Checksum[], target: Uint8Array, position: number): void {
		for (const checksum of checksums) {
			checksum.catchUp(position);
		}

		this.disk.read(path, target, position);
		for (const checksum of checksums) {
			checksum.update(target, position);
		}
	}

	private open(region: StepRegion, tensor: string | undefined): Opened {
		const known = region.isHashed ? this.hashing : this.recent;
		let opened = known.get(region.id);
		if (!opened) {
			const contents: ArchiveContents = region.kind === 'archive'
				? this.readArchive(region, tensor)
				: {checks: [{offset: 0, length: region.length, digest: region.digest!}]};
			const checks = region.isHashed ? contents.checks : undefined;
			const checksums = checks?.map(check =>
				new Checksum(this.disk, region.path, {...check, offset: region.offset + check.offset}));
			opened = {tensor: contents.tensor, checksums};
			known.set(region.id, opened);
		}

		return opened;
	}

	private readArchive({path, offset, length}: StepRegion, tensor: string | undefined): ArchiveContents {
		try {
			return this.openArchive(createByteSource(path, length, (target, position) => {
				this.disk.read(path, target, offset + position);
			}));
		} catch (error) {
			if (!(error instanceof DamageError)) {
				throw error;
			}

			// The file has its full length, so whatever is missing from a chunk has been overwritten, not cut off.
			const chunk = tensor === undefined ? 'chunk' : `chunk of ${tensor}`;
			const [fault] = error.message.replace(labelOf(path), 'it').split(/(?<=\.) /);
			throw corrupt(path, `has an unreadable ${chunk} at byte ${offset}: ${fault}`, tensor);
		}
	}
}

function requireChunk({tensor}: Opened, piece: StepPiece, {name, dtype}: StepTensor): ChunkLayout {
	if (tensor?.dtype !== dtype || !sameNumbers(tensor.shape, piece.size)) {
		const found = tensor ? `${tensor.dtype} ${formatShape(tensor.shape)}` : 'no tensor';
		const expected = `${dtype} ${formatShape(piece.size)} chunk of ${name}`;
		throw corrupt(piece.region.path, `holds ${found} where the metadata puts a ${expected}.`, name);
	}

	return tensor;
}
