// A lease tells other commands that a save is in use. Open files would not, since a paused job closes them.
import {randomBytes} from 'node:crypto';
import fs from 'node:fs/promises';
import path from 'node:path';
import * as v from 'valibot';
import {realPathAsync, statAsync} from '../storage/async-files.js';
import {capabilitiesOf} from '../storage/back-ends.js';
import {dirname, isWithin} from '../storage/location.js';
import {discard, readRecord, recordsIn, stateDirectory, writeRecord} from './ledger/directory.js';
import {keepRenewed, ownerSchema, presenceOf, thisProcess} from './ledger/presence.js';

const leaseSchema = v.object({
	...ownerSchema.entries,
	paths: v.array(v.string()),
	/** Those of the paths and of the directories above them. A container may have them mounted at another path. */
	identities: v.optional(v.array(v.string()), []),
});

export type Lease = v.InferOutput<typeof leaseSchema>;

const leasesDirectory = (): string => path.join(stateDirectory(), 'readers');

/** Keeps every other command from deleting `paths` during `work`, be it in this process or another. */
export async function whileReading<Result>(paths: string[], work: () => Promise<Result>): Promise<Result> {
	const file = path.join(leasesDirectory(), `${randomBytes(8).toString('hex')}.json`);
	const realPaths = await Promise.all(paths.map(async target => realPathAsync(target).catch(() => target)));
	const identities = await Promise.all(realPaths.map(async target => identitiesUpFrom(target)));
	const lease: Lease = {...thisProcess(), paths: realPaths, identities: identities.flat()};
	// The work goes ahead even if the state directory cannot be written.
	await writeRecord(file, lease).catch(() => undefined);
	const timer = keepRenewed(file);
	try {
		return await work();
	} finally {
		clearInterval(timer);
		await discard(file);
	}
}

async function identitiesUpFrom(target: string): Promise<string[]> {
	if (!capabilitiesOf(target).hasLinks || target === dirname(target)) {
		return [];
	}

	const stats = await statAsync(target).catch(() => undefined);
	return [stats?.identity ?? [], await identitiesUpFrom(dirname(target))].flat();
}

/**
The leases that are in force. Those of dead processes are removed.
It includes this process's, which may run several commands, so a command must not lease what it means to delete.
*/
export async function readLeases(): Promise<Lease[]> {
	const files = await recordsIn(leasesDirectory());
	const leases = await Promise.all(files.map(async file => readLease(file)));
	return leases.filter(lease => lease !== undefined);
}

/** A lease on one of `targets`, or on something in one. */
export async function findLease(targets: string[]): Promise<Lease | undefined> {
	const leases = await readLeases();
	const places = await Promise.all((leases.length > 0 ? targets : []).map(async target =>
		({real: await realPathAsync(target), stats: await statAsync(target)})));
	return leases.find(({paths, identities}) => places.some(({real, stats}) =>
		paths.some(leased => isWithin(leased, real)) || identities.includes(stats?.identity ?? '')));
}

async function readLease(file: string): Promise<Lease | undefined> {
	const [lease, stats] = await Promise.all([readRecord(file, leaseSchema), fs.stat(file).catch(() => undefined)]);
	if (!lease || !stats) {
		return undefined;
	}

	if (presenceOf(lease, stats.mtimeMs) === 'present') {
		return lease;
	}

	await discard(file);
	return undefined;
}
