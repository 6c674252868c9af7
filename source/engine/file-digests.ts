// The CRC-32 of whole files, taken in the pass that scans their tensors. Each worker sums the bytes that it reads
// anyway, and the sums are combined, so the result is the file's own CRC-32 however the work was divided.
import {type Box, denseStrides, indices, offsetOf, volume} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {getOrInsert} from '../core/collections.js';
import {widthOf} from '../core/dtypes.js';
import {type StoredFile, addRegion, createFileTable, regionAt} from '../core/file-table.js';
import {type NumberList, createNumberList, numberAt, pushNumber, pushNumbers} from '../core/number-list.js';
import {type Piece, anyPieceAt, anyPieceCount} from '../core/pieces.js';
import {type Measurement, type Plan, type ScanMeasurement, tensorOfBytes} from './plan.js';
import type {WorkerFinding} from './steps.js';

export type FileDigest = StoredFile & {crc32: number};

type ByteRange = {path: string; offset: number; length: number};

/** The pieces that scans read and that lie in a file as one run of bytes: offset, length, measurement and piece. */
type ScannedRanges = NumberList;

type Tally = {file: StoredFile; crc: number; bytes: number};

export class FileDigests {
	/** The plan to run in place of the given one. It also reads what lies between the tensors. */
	readonly plan: Plan;
	private readonly tallies: Map<string, Tally>;
	/** Whether each piece counts. Tensors may share bytes, and each byte must count once. */
	private readonly counted: Uint8Array;
	/** Where each measurement's pieces begin in `counted`. The measurements of gaps come later, and all count. */
	private readonly firstPieces = createNumberList();

	/** It sets `wantsCrc` on the plan's own measurements, since a copy of each would take too much memory. */
	constructor(plan: Plan, files: StoredFile[]) {
		this.tallies = new Map(files.map(file => [file.path, {file, crc: 0, bytes: 0}]));
		let pieces = 0;
		for (const measurement of plan.measurements) {
			pushNumber(this.firstPieces, pieces);
			pieces += measurement.kind === 'scan' ? anyPieceCount(measurement.tensor) : 0;
		}

		this.counted = new Uint8Array(pieces);
		const scanned = denseRangesOf(plan.measurements);
		const measurements = [...plan.measurements];
		const fileTable = createFileTable();

		const addGap = (file: number, offset: number, end: number): void => {
			if (end > offset) {
				const length = end - offset;
				const region = addRegion(fileTable, {file, offset, length, kind: 'plain'});
				const tensor = tensorOfBytes(fileTable.files[file]!.path, {fileTable, region, offset: 0}, length);
				measurements.push({kind: 'scan', tensor, isWeight: false, wantsCrc: true});
			}
		};

		for (const {file} of this.tallies.values()) {
			const index = fileTable.files.push(file) - 1;
			let end = 0;
			const ranges = scanned.get(file.path) ?? createNumberList();
			const rows = indices(ranges.length / 4).map(row => 4 * row);
			for (const row of rows.toSorted((a, b) => numberAt(ranges, a) - numberAt(ranges, b))) {
				const [offset, measurement] = [numberAt(ranges, row), numberAt(ranges, row + 2)];
				if (offset >= end) {
					addGap(index, end, offset);
					this.counted[numberAt(this.firstPieces, measurement) + numberAt(ranges, row + 3)] = 1;
					(measurements[measurement] as ScanMeasurement).wantsCrc = true;
					end = offset + numberAt(ranges, row + 1);
				}
			}

			addGap(index, end, file.size);
		}

		this.plan = {...plan, measurements, checkedWhole: [...plan.checkedWhole, fileTable]};
	}

	add(finding: WorkerFinding): void {
		if (finding.kind !== 'scan' || !this.counts(finding.measurement, finding.piece)) {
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

	private counts(measurement: number, piece: number): boolean {
		const {firstPieces, counted} = this;
		return measurement >= firstPieces.length || counted[numberAt(firstPieces, measurement) + piece] === 1;
	}
}

/** By the path of their file. */
function denseRangesOf(measurements: Measurement[]): Map<string, ScannedRanges> {
	const ranges = new Map<string, ScannedRanges>();
	for (const [measurement, each] of measurements.entries()) {
		// A tensor that is widened as it is read no longer has the file's bytes.
		if (each.kind !== 'scan' || each.tensor.storedAs !== undefined) {
			continue;
		}

		const {tensor} = each;
		for (let index = 0; index < anyPieceCount(tensor); index++) {
			const piece = anyPieceAt(tensor, index);
			if (volume(piece.size) > 0 && regionAt(tensor.fileTable, piece.region).kind === 'plain' && isDense(piece)) {
				const {path, offset, length} = rangeOf(tensor, index, piece);
				pushNumbers(getOrInsert(ranges, path, createNumberList), [offset, length, measurement, index]);
			}
		}
	}

	return ranges;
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

/** The polynomial x⁸, its square, the square of that, and so on. */
const shifts = [xToTheEighth];

/** Multiplies by x⁸ for each byte. */
function shiftCrc(crc: number, bytes: number): number {
	for (let bit = 0; bytes > 0; bit++, bytes = Math.floor(bytes / 2)) {
		shifts[bit] ??= multiply(shifts[bit - 1]!, shifts[bit - 1]!);
		crc = bytes % 2 === 1 ? multiply(shifts[bit]!, crc) : crc;
	}

	return crc;
}
