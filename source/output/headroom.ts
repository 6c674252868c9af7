import process from 'node:process';
import {volume} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {pieceCount} from '../core/pieces.js';
import {formatSize, plural} from '../core/text.js';
import {granularity} from '../engine/steps.js';
import {type Plan, planBytes} from '../engine/plan.js';
import type {Conversion} from '../models/conversions/conversion.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {attempt} from '../storage/errors.js';
import {type DiskHeadroom, diskHeadroom} from '../storage/host/disk.js';
import {memoryHeadroom} from '../storage/host/memory.js';

export type Guards = {jobs: number; memoryFloor: number; allowLarge: boolean; offRoot: boolean};

type Places = {usesBucket: boolean; destination: string};

const mebibyte = 2 ** 20;
// A worker's heap grows by the second figure over its first few thousand pieces.
const bytesPerWorker = {least: 14 * mebibyte, growth: 12 * mebibyte};
const piecesToGrow = 4000;
// The buffers for downloads and for the parts of uploads.
const bytesForBuckets = 44 * mebibyte;
// What the schedule holds.
const bytesPerTensor = 200;
const bytesPerPiece = 50;
const bytesPerFile = 4096;

const diskOf = (path: string): DiskHeadroom => attempt('measure the disk of', path, () => diskHeadroom(path));

/** What this process holds, which is mostly the metadata, plus its workers, the schedule, and any output to a tmpfs. */
export function memoryNeeded({inputs, plan}: Conversion, jobs: number, {usesBucket, destination}: Places): number {
	const tensors = inputs.flatMap(input => [...input.weights, ...input.optimizer.map(slot => slot.tensor)]);
	const isInMemory = capabilitiesOf(destination).hasFreeSpace && diskOf(destination).isMemory;
	return memoryForTensors(tensors, jobs) + (usesBucket ? bytesForBuckets : 0) + (isInMemory ? planBytes(plan) : 0);
}

export function memoryForTensors(tensors: Tensor[], jobs: number): number {
	const pieces = tensors.reduce((sum, {pieces, shape}) => sum + pieceCount(pieces, shape.length), 0);
	const elements = tensors.reduce((sum, {shape}) => sum + volume(shape), 0);
	// A worker starts only when there is a batch for it.
	const batches = (pieces / granularity.batchPieces) + (elements / granularity.batchElements);
	const workers = Math.min(jobs, Math.max(1, Math.ceil(batches)));
	const bytesOfEach = bytesPerWorker.least + (bytesPerWorker.growth * Math.min(1, pieces / workers / piecesToGrow));
	const ofSchedule = (tensors.length * bytesPerTensor) + (pieces * bytesPerPiece);
	const bytes = process.memoryUsage.rss() + (workers * bytesOfEach) + ofSchedule;
	return Math.ceil(bytes / mebibyte) * mebibyte;
}

/** Returns the memory that is available. */
export function requireMemory(needed: number, {memoryFloor, allowLarge}: Guards): number {
	const {hostAvailable, cgroupAvailable = Infinity, available} = memoryHeadroom();
	const opening = `Not enough memory: this needs ${formatSize(needed)}`;
	if (!allowLarge && cgroupAvailable < needed) {
		const message = `${opening}, and the cgroup allows only ${formatSize(cgroupAvailable)} more. `
			+ `${mention('allowLarge')} runs it anyway.`;
		throw new UserError('not-enough-memory', message, {needed, available: cgroupAvailable, limited_by: 'cgroup'});
	}

	if (!allowLarge && hostAvailable < needed + memoryFloor) {
		const message = `${opening} above the floor of ${formatSize(memoryFloor)}, and the host has `
			+ `${formatSize(hostAvailable)} available. Lower ${mention('memoryFloor')}, `
			+ `or add ${mention('allowLarge')}.`;
		const fields = {needed: needed + memoryFloor, available: hostAvailable, limited_by: 'host'};
		throw new UserError('not-enough-memory', message, fields);
	}

	return available;
}

/**
Returns the bytes that are free. `held` are those of an unfinished run that this one reuses or frees. An output that is
overwritten is freed only afterwards, so it does not count.
*/
export function requireDisk(destination: string, plan: Plan, {offRoot}: Guards, held = 0): number {
	const {free, total, isRoot, freeInodes = Infinity} = diskOf(destination);
	if (offRoot && isRoot) {
		const message = `${destination} is on the root filesystem, which ${mention('offRoot')} forbids.`;
		throw new UserError('on-root-filesystem', message, {path: destination});
	}

	const needed = planBytes(plan) + (plan.outputs.length * bytesPerFile);
	const fields = {path: destination, needed, free};
	if (held === 0 && plan.outputs.length > freeInodes) {
		const message = `Not enough disk: the output has ${plural(plan.outputs.length, 'file')}, and the filesystem of `
			+ `${destination} has ${plural(freeInodes, 'inode')} free.`;
		throw new UserError('not-enough-disk', message, {...fields, free_inodes: freeInodes});
	}

	// Some network filesystems report no size at all.
	if (needed > free + held && total > 0) {
		const message = `Not enough disk: the output takes ${formatSize(needed)}, and the filesystem of ${destination} `
			+ `has ${formatSize(free)} free.`;
		throw new UserError('not-enough-disk', message, fields);
	}

	return free;
}
