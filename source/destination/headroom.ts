import process from 'node:process';
import {UserError} from '../checkpoint/errors.js';
import type {Tensor} from '../checkpoint/model.js';
import {formatSize} from '../text/format.js';
import {attempt} from '../storage/files.js';
import {type Plan, planBytes} from '../engine/plan.js';
import {diskHeadroom} from '../host/disk.js';
import {memoryHeadroom} from '../host/memory.js';
import type {Conversion} from '../operations/conversion.js';

export type Guards = {jobs: number; memoryFloor: number; allowLarge: boolean; offRoot: boolean};

const mebibyte = 2 ** 20;
const bytesPerWorker = 24 * mebibyte;
const bytesPerPiece = 400;
const bytesPerFile = 4096;

/** What this process holds, which is mostly the metadata, plus its workers and the schedule. */
export function memoryNeeded({inputs}: Pick<Conversion, 'inputs'>, jobs: number): number {
	return memoryForTensors(inputs.flatMap(input => [...input.weights, ...input.optimizer.map(slot => slot.tensor)]), jobs);
}

export function memoryForTensors(tensors: Tensor[], jobs: number): number {
	const pieces = tensors.reduce((sum, {pieces, shape}) => sum + (pieces.length / (2 + (3 * shape.length))), 0);
	return Math.ceil((process.memoryUsage.rss() + (jobs * bytesPerWorker) + (pieces * bytesPerPiece)) / mebibyte) * mebibyte;
}

/** Returns the memory that is available. */
export function requireMemory(needed: number, {memoryFloor, allowLarge}: Guards): number {
	const {hostAvailable, cgroupAvailable = Infinity, available} = memoryHeadroom();
	if (!allowLarge && cgroupAvailable < needed) {
		throw new UserError('uncoded', `Not enough memory: this needs ${formatSize(needed)}, and the cgroup allows only ${formatSize(cgroupAvailable)} more. --allow-large runs it anyway.`);
	}

	if (!allowLarge && hostAvailable < needed + memoryFloor) {
		throw new UserError('uncoded', `Not enough memory: this needs ${formatSize(needed)} above the floor of ${formatSize(memoryFloor)}, and the host has ${formatSize(hostAvailable)} available. Lower --memory-floor, or add --allow-large.`);
	}

	return available;
}

/** Returns the bytes that are free. What --overwrite replaces is freed only afterwards, so it does not count. */
export function requireDisk(destination: string, plan: Plan, {offRoot}: Guards, held = 0): number {
	const {free, total, isRoot} = attempt('measure the disk of', destination, () => diskHeadroom(destination));
	if (offRoot && isRoot) {
		throw new UserError('uncoded', `${destination} is on the root filesystem, which --off-root forbids.`);
	}

	const needed = planBytes(plan) + (plan.outputs.length * bytesPerFile);
	// Some network filesystems report no size at all.
	if (needed > free + held && total > 0) {
		throw new UserError('uncoded', `Not enough disk: the output takes ${formatSize(needed)}, and the filesystem of ${destination} has ${formatSize(free)} free.`);
	}

	return free;
}
