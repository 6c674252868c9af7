import * as v from 'valibot';
import {diskHeadroomAsync} from '../../storage/host/disk.js';
import {memoryHeadroom} from '../../storage/host/memory.js';
import type {Outcome} from './child.js';

const shortageSchema = v.object({needed: v.number(), path: v.optional(v.string()), limited_by: v.optional(v.string())});

/** Whether the memory or disk space that a job was refused for is free now. True if the amount is not known. */
export async function hasRoomFor({errorCode, errorFields}: Outcome): Promise<boolean> {
	if (!v.is(shortageSchema, errorFields)) {
		return true;
	}

	const {needed, path} = errorFields;
	if (errorCode === 'not-enough-memory') {
		// A job shares the watcher's cgroup.
		const {hostAvailable, cgroupAvailable = Infinity} = memoryHeadroom();
		return (errorFields.limited_by === 'cgroup' ? cgroupAvailable : hostAvailable) >= needed;
	}

	const disk = path === undefined ? undefined : await diskHeadroomAsync(path).catch(() => undefined);
	return (disk?.free ?? Infinity) >= needed;
}
