// A lease tells other ckptops that a save is in use. Open files would not, since a paused job closes them.
import {randomBytes} from 'node:crypto';
import fs from 'node:fs/promises';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import * as v from 'valibot';
import {codeOf} from '../core/errors.js';
import {realPathAsync} from '../storage/async-files.js';
import {discard, readRecord, recordsIn, stateDirectory, writeRecord} from './ledger/directory.js';

const leaseSchema = v.object({host: v.string(), pid: v.number(), paths: v.array(v.string())});

export type Lease = v.InferOutput<typeof leaseSchema>;

const renewalMilliseconds = 30_000;
const expiryMilliseconds = 10 * renewalMilliseconds;

/** Keeps other ckptops from deleting `paths` during `work`. */
export async function whileReading<Result>(paths: string[], work: () => Promise<Result>): Promise<Result> {
	const file = path.join(leasesDirectory(), `${randomBytes(8).toString('hex')}.json`);
	const realPaths = await Promise.all(paths.map(async target => realPathAsync(target).catch(() => target)));
	const lease: Lease = {host: os.hostname(), pid: process.pid, paths: realPaths};
	// The work goes ahead even if the state directory cannot be written.
	await writeRecord(file, lease).catch(() => undefined);
	const timer = setInterval(() => {
		fs.utimes(file, new Date(), new Date()).catch(() => undefined);
	}, renewalMilliseconds).unref();
	try {
		return await work();
	} finally {
		clearInterval(timer);
		await discard(file);
	}
}

/** The leases of other processes that are still alive. Those of dead processes are removed. */
export async function readLeases(): Promise<Lease[]> {
	const files = await recordsIn(leasesDirectory());
	const leases = await Promise.all(files.map(async file => readLease(file)));
	return leases.filter(lease => lease !== undefined);
}

async function readLease(file: string): Promise<Lease | undefined> {
	const [lease, stats] = await Promise.all([readRecord(file, leaseSchema), fs.stat(file).catch(() => undefined)]);
	const isOnThisHost = lease?.host === os.hostname();
	if (!lease || !stats || (isOnThisHost && lease.pid === process.pid)) {
		return undefined;
	}

	const hasExpired = Date.now() - stats.mtimeMs >= expiryMilliseconds;
	if (hasExpired || (isOnThisHost && !isAlive(lease.pid))) {
		await discard(file);
		return undefined;
	}

	return lease;
}

const leasesDirectory = (): string => path.join(stateDirectory(), 'readers');

function isAlive(pid: number): boolean {
	try {
		return process.kill(pid, 0);
	} catch (error) {
		return codeOf(error) === 'EPERM';
	}
}
