// The CRC-32 of whole files, taken in the pass that scans their tensors. Each worker sums the bytes that it reads
// anyway, and the sums are combined, so the result is the file's own CRC-32 however the work was divided.
import {type Box, denseStrides, offsetOf, volume} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {getOrInsert, groupBy} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {type StoredFile, addRegion, createFileTable, regionAt} from '../core/file-table.js';
import {type Piece, anyPieceAt, pieceCount} from '../core/pieces.js';
import {type Measurement, type Plan, tensorOfBytes} from './plan.js';
import type {WorkerFinding} from './steps.js';

export type FileDigest = StoredFile & {crc32: number};

type ByteRange = {path: string; offset: number; length: number};

/** A piece that a scan reads, and that lies in its file as one run of bytes. */
type ScannedRange = ByteRange & {measurement: number; piece: number};

type Tally = {file: StoredFile; crc: number; bytes: number};

export class FileDigests {
	/** The plan to run in place of the given one. It also reads what lies between the tensors. */
	readonly plan: Plan;
	private readonly tallies: Map<string, Tally>;
	/** For each measurement, the pieces that count. Tensors may share bytes, and each byte must count once. */
	private readonly counted = new Map<number, Set<number>>();

	constructor(plan: Plan, files: StoredFile[]) {
		this.tallies = new Map(files.map(file => [file.path, {file, crc: 0, bytes: 0}]));
		const scanned = groupBy(denseRangesOf(plan.measurements), ({path}) => path);
		const measurements = [...plan.measurements];
		const fileTable = createFileTable();

		const addGap = (file: number, offset: number, end: number): void => {
			if (end > offset) {
				const length = end - offset;
				const region = addRegion(fileTable, {file, offset, length, kind: 'plain'});
				const tensor = tensorOfBytes(fileTable.files[file]!.path, {fileTable, region, offset: 0}, length);
				this.count(measurements.push({kind: 'scan', tensor, isWeight: false}) - 1, 0);
			}
		};

		for (const {file} of this.tallies.values()) {
			const index = fileTable.files.push(file) - 1;
			let end = 0;
			for (const range of scanned.get(file.path)?.toSorted((a, b) => a.offset - b.offset) ?? []) {
				if (range.offset >= end) {
					addGap(index, end, range.offset);
					this.count(range.measurement, range.piece);
					end = range.offset + range.length;
				}
			}

			addGap(index, end, file.size);
		}

		this.plan = {
			...plan,
			measurements: measurements.map((each, index) => this.counted.has(index) ? {...each, wantsCrc: true} : each),
			checkedWhole: [...plan.checkedWhole, fileTable],
		};
	}

	add(finding: WorkerFinding): void {
		if (finding.kind !== 'scan' || !this.counted.get(finding.measurement)?.has(finding.piece)) {
			return;
		}

		const {tensor} = this.plan.measurements[finding.measurement] as {tensor: Tensor};
		const {path, offset, length} = rangeOf(tensor, finding.piece, finding.box);
		const tally = this.tallies.get(path)!;
		// The CRC of a whole is the XOR of its parts' CRCs, each shifted past the bytes that follow that part.
		tally.crc = (tally.crc ^ shiftCrc(finding.crc, tally.file.size - offset - length)) >>> 0;
		tally.bytes += length;
	}

	/** Those of the files that were read to the last byte. */
	results(): FileDigest[] {
		const whole = [...this.tallies.values()].filter(({file, bytes}) => bytes === file.size);
		return whole.map(({file, crc}) => ({...file, crc32: crc}));
	}

	private count(measurement: number, piece: number): void {
		getOrInsert(this.counted, measurement, () => new Set<number>()).add(piece);
	}
}

function * denseRangesOf(measurements: Measurement[]): Generator<ScannedRange> {
	for (const [measurement, each] of measurements.entries()) {
		// A tensor that is widened as it is read no longer has the file's bytes.
		if (each.kind !== 'scan' || each.tensor.storedAs !== undefined) {
			continue;
		}

		const {tensor} = each;
		const {pieces, replicas = new Float64Array(), shape, fileTable} = tensor;
		const count = pieceCount(pieces, shape.length) + pieceCount(replicas, shape.length);
		for (let index = 0; index < count; index++) {
			const piece = anyPieceAt(tensor, index);
			if (volume(piece.size) > 0 && regionAt(fileTable, piece.region).kind === 'plain' && isDense(piece)) {
				yield {...rangeOf(tensor, index, piece), measurement, piece: index};
			}
		}
	}
}

function isDense({size, strides}: Piece): boolean {
	return denseStrides(size).every((stride, axis) => size[axis] === 1 || strides[axis] === stride);
}

/** Where a run of a dense piece's elements lies. */
function rangeOf(tensor: Tensor, index: number, box: Box): ByteRange {
	const piece = anyPieceAt(tensor, index);
	const region = regionAt(tensor.fileTable, piece.region);
	const width = widthOf(tensor.dtype);
	return {
		path: tensor.fileTable.files[region.file]!.path,
		offset: region.offset + piece.offset + (offsetOf(box.start, piece.start, piece.strides) * width),
		length: volume(box.size) * width,
	};
}

// A CRC is a polynomial over GF(2), held with x⁰ in its highest bit. This is zlib's crc32_combine, which Node lacks.
const crcPolynomial = 0xED_B8_83_20;
const xToTheEighth = 0x00_80_00_00;

function multiply(a: number, b: number): number {
	let product = 0;
	for (; a !== 0; a <<= 1) {
		product ^= a >>> 31 === 1 ? b : 0;
		b = (b >>> 1) ^ ((b & 1) === 1 ? crcPolynomial : 0);
	}

	return product;
}

/** Multiplies by x⁸ for each byte, by repeated squaring. */
function shiftCrc(crc: number, bytes: number): number {
	for (let factor = xToTheEighth; bytes > 0; bytes = Math.floor(bytes / 2)) {
		crc = bytes % 2 === 1 ? multiply(factor, crc) : crc;
		factor = multiply(factor, factor);
	}

	return crc;
}
