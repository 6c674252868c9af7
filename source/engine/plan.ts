import {Buffer} from 'node:buffer';
import {type Box, volume, wholeBox} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {type Dtype, widthOf} from '../core/dtypes.js';
import {type Expression, cast, isStored} from '../core/expression.js';
import {type FileTable, type StoredFile, addRegion, createFileTable} from '../core/file-table.js';
import {PieceList} from '../core/pieces.js';

/** A checksum that is known only once other data has been written. It replaces a segment's bytes from `at`. */
export type Deferred
	/** Four bytes: the CRC-32 of the earlier segment, in the same output, that has this `crc` number. */
	= | {at: number; crc: number}
	/** 64 hexadecimal digits: the SHA-256 of the output of this name. */
		| {at: number; sha256: string};

export type BytesSegment = {kind: 'bytes'; data: Uint8Array; deferred?: Deferred[]};

/** A box of any expression, in row-major order. `crc` is a number by which a later `Deferred` asks for its CRC-32. */
export type CopySegment = {kind: 'copy'; tensor: Expression; box: Box; dtype: Dtype; crc?: number};

export type Segment = BytesSegment | CopySegment;

/** A file, which is its segments end to end. */
export type Output = {
	/** Its path within the destination. */
	name: string;
	segments: Segment[];
};

/** Counts NaN and Inf in each piece and replica of a tensor. For a weight it also takes the norm and a fingerprint. */
export type ScanMeasurement = {
	kind: 'scan';
	tensor: Tensor;
	isWeight: boolean;
	/** Also reports each index of the first axis by itself, such as each expert of a fused tensor. */
	byRow?: boolean;
	/** Also takes the CRC-32 of the values. */
	wantsCrc?: boolean;
};

/** Reading that yields numbers and no file. */
export type Measurement
	= | ScanMeasurement
		| {kind: 'digest'; tensor: Expression}
		| {kind: 'statistics'; tensor: Expression; passes: number}
		| {kind: 'compare'; tensors: [Expression, Expression]};

/** All that a job reads and writes, as plain data. */
export type Plan = {
	outputs: Output[];
	measurements: Measurement[];
	/** Whether the checksums of the regions that are read get checked. */
	verify: boolean;
	/** Every checksum in these tables is checked, whether or not its region is read. */
	checkedWhole: FileTable[];
	/** Set in one part of a split plan, which checks and scans only the regions that it owns. */
	share?: Share;
};

/** For each region of a file table, the number of the part that owns it, or -1. */
export type Owners = Map<FileTable, Int32Array>;

export type Share = {part: number; owners: Owners};

export function writingPlan(outputs: Output[], verify: boolean, checkedWhole: FileTable[] = []): Plan {
	return {outputs, measurements: [], verify, checkedWhole};
}

export function readingPlan(measurements: Measurement[], verify: boolean, checkedWhole: FileTable[] = []): Plan {
	return {outputs: [], measurements, verify, checkedWhole};
}

export function segmentBytes(segment: Segment): number {
	return segment.kind === 'bytes' ? segment.data.length : volume(segment.box.size) * widthOf(segment.dtype);
}

export const outputBytes = ({segments}: Output): number => segments.reduce((sum, each) => sum + segmentBytes(each), 0);

export const planBytes = ({outputs}: Plan): number => outputs.reduce((sum, each) => sum + outputBytes(each), 0);

export function deferredIn({segments}: Output): Deferred[] {
	return segments.flatMap(segment => segment.kind === 'bytes' ? segment.deferred ?? [] : []);
}

/** Whether an output holds the SHA-256 of others, and so is written after them all. */
export const isManifest = (output: Output): boolean => deferredIn(output).some(value => 'sha256' in value);

export function copyOf(tensor: Expression, box = wholeBox(tensor.shape), dtype = tensor.dtype): CopySegment {
	return {kind: 'copy', tensor: cast(tensor, dtype), box, dtype};
}

/** The tables of all the files that a plan's outputs are made from. */
export function fileTablesOf({outputs}: Plan): Set<FileTable> {
	const fileTables = new Set<FileTable>();
	// Each expert of a layer is a view of the same fused tensor, which is gone through only once.
	const seen = new Set<Expression[]>();
	const add = (expression: Expression): void => {
		if (isStored(expression)) {
			fileTables.add(expression.fileTable);
			return;
		}

		if (seen.has(expression.inputs)) {
			return;
		}

		seen.add(expression.inputs);
		for (const input of expression.inputs) {
			add(input);
		}
	};

	for (const segment of outputs.flatMap(output => output.segments)) {
		if (segment.kind === 'copy') {
			add(segment.tensor);
		}
	}

	return fileTables;
}

export function textOutput(name: string, text: string): Output {
	return {name, segments: [{kind: 'bytes', data: Buffer.from(text)}]};
}

type PlaceInRegion = {fileTable: FileTable; region: number; offset: number};

export function tensorOfBytes(name: string, {fileTable, region, offset}: PlaceInRegion, length: number): Tensor {
	const header = {name, dtype: 'U8' as const, shape: [length]};
	const pieces = new PieceList(header);
	pieces.add(wholeBox(header.shape), {region, offset});
	return {...header, fileTable, ...pieces.tables()};
}

/** A range of a region, copied like a tensor of bytes, so that it never has to fit in memory. */
export function copyOfBytes(name: string, place: PlaceInRegion, length: number): CopySegment {
	return copyOf(tensorOfBytes(name, place, length));
}

/** A whole file as a tensor of bytes. */
export function tensorOfFile(file: StoredFile, name = file.path): Tensor {
	const fileTable = createFileTable();
	fileTable.files.push(file);
	const region = addRegion(fileTable, {file: 0, offset: 0, length: file.size, kind: 'plain'});
	return tensorOfBytes(name, {fileTable, region, offset: 0}, file.size);
}

export function copiedOutput(name: string, file: StoredFile): Output {
	return {name, segments: [copyOf(tensorOfFile(file, name))]};
}
