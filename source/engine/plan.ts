import {Buffer} from 'node:buffer';
import {type Box, volume, wholeBox} from '../checkpoint/box.js';
import {type Dtype, type FloatDtype, widthOf} from '../checkpoint/dtypes.js';
import type {Tensor} from '../checkpoint/model.js';
import {PieceList} from '../checkpoint/pieces.js';
import {
	type FileTable, type StoredFile, addRegion, createFileTable,
} from '../checkpoint/file-table.js';

/** A value that is known only once the data has passed. It replaces the bytes from `at`. */
export type Deferred
	/** Four bytes: the CRC-32 of the earlier segment, in the same output, that has this `crc` number. */
	= | {at: number; crc: number}
	/** 64 hexadecimal digits: the SHA-256 of the output of this name. */
		| {at: number; sha256: string};

export type BytesSegment = {kind: 'bytes'; data: Uint8Array; deferred?: Deferred[]};

/** A box of a tensor in row-major order, cast if `dtype` is not the tensor's. */
export type CopySegment = {kind: 'copy'; tensor: Tensor; box: Box; dtype: Dtype; crc?: number};

/** Without `weights`, the plain mean. */
export type MeanSegment = {kind: 'mean'; tensors: Tensor[]; weights?: number[]; box: Box; dtype: FloatDtype};

export type Segment = BytesSegment | CopySegment | MeanSegment;

/** A file, which is its segments end to end. */
export type Output = {
	/** Its path within the destination. */
	name: string;
	segments: Segment[];
};

/** Reading that yields numbers and no file. */
export type Probe
	/** Each piece and replica: NaN and Inf, and for weights the statistics too. */
	= | {kind: 'scan'; tensor: Tensor; isWeight: boolean}
		| {kind: 'digest'; tensor: Tensor}
		| {kind: 'compare'; tensors: [Tensor, Tensor]};

/** Plain data that says all that a job reads and writes. */
export type Plan = {
	outputs: Output[];
	probes: Probe[];
	/** Whether the checksums of the regions that are read get checked. */
	verify: boolean;
	/** Stores whose every checksum is checked, read or not. */
	checkedWhole: FileTable[];
	/** Set in one part of a split plan, which checks and scans the regions that it owns and no others. */
	share?: Share;
};

/** For each region of a store, the number of the part that owns it, or -1. */
export type Owners = Map<FileTable, Int32Array>;

export type Share = {part: number; owners: Owners};

export const writingPlan = (outputs: Output[], verify: boolean): Plan => ({
	outputs, probes: [], verify, checkedWhole: [],
});

export const probingPlan = (probes: Probe[], verify: boolean): Plan => ({
	outputs: [], probes, verify, checkedWhole: [],
});

export const segmentBytes = (segment: Segment): number => segment.kind === 'bytes' ? segment.data.length : volume(segment.box.size) * widthOf(segment.dtype);

export const outputBytes = (output: Output): number => output.segments.reduce((sum, segment) => sum + segmentBytes(segment), 0);

export const planBytes = (plan: Plan): number => plan.outputs.reduce((sum, output) => sum + outputBytes(output), 0);

export const deferredIn = (output: Output): Deferred[] => output.segments.flatMap(segment => segment.kind === 'bytes' ? segment.deferred ?? [] : []);

/** Whether an output holds the hashes of others, and so is written after them all. */
export const isManifest = (output: Output): boolean => deferredIn(output).some(value => 'sha256' in value);

export const copyOf = (tensor: Tensor, box = wholeBox(tensor.shape), dtype = tensor.dtype): CopySegment => ({
	kind: 'copy', tensor, box, dtype,
});

export const textOutput = (name: string, text: string): Output => ({name, segments: [{kind: 'bytes', data: Buffer.from(text)}]});

/** A range of a region, copied like a tensor of bytes, so that its size does not matter. */
export function copyOfBytes(name: string, {fileTable, region, offset}: {fileTable: FileTable; region: number; offset: number}, length: number): CopySegment {
	const header = {name, dtype: 'U8' as const, shape: [length]};
	const pieces = new PieceList(header);
	pieces.add(wholeBox(header.shape), {region, offset});
	return copyOf({...header, fileTable, ...pieces.tables()});
}

export function copiedOutput(name: string, file: StoredFile): Output {
	const fileTable = createFileTable();
	fileTable.files.push(file);
	const region = addRegion(fileTable, {
		file: 0, offset: 0, length: file.size, kind: 'plain',
	});
	return {name, segments: [copyOfBytes(name, {fileTable, region, offset: 0}, file.size)]};
}
