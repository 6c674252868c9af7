import {randomBytes} from 'node:crypto';
import fs from 'node:fs/promises';
import os from 'node:os';
import path from 'node:path';
import process from 'node:process';
import * as v from 'valibot';
import {codeOf} from '../checkpoint/errors.js';
import {realPath} from '../runs/root.js';
import {
	discard, namesIn, readRecord, stateDirectory, writeRecord,
} from './directory.js';

const leaseRecord = v.object({host: v.string(), pid: v.number(), paths: v.array(v.string())});

export type Lease = v.InferOutput<typeof leaseRecord>;

const renewalMilliseconds = 30_000;

/** Tells other ckptops not to delete `paths` during `work`. Open files would not: a job closes them when it pauses. */
export async function whileReading<Result>(paths: string[], work: () => Promise<Result>): Promise<Result> {
	const file = path.join(leasesDirectory(), `${randomBytes(8).toString('hex')}.json`);
	const lease: Lease = {host: os.hostname(), pid: process.pid, paths: await Promise.all(paths.map(async target => realPath(target)))};
	// Reading matters more than announcing it.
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

/** The leases of other processes that are still alive. */
export async function readLeases(): Promise<Lease[]> {
	const names = await namesIn(leasesDirectory());
	const leases = await Promise.all(names.map(async name => {
		const file = path.join(leasesDirectory(), name);
		const [lease, stats] = await Promise.all([readRecord(file, leaseRecord), fs.stat(file).catch(() => undefined)]);
		const isHere = lease?.host === os.hostname();
		if (!lease || !stats || (isHere && lease.pid === process.pid)) {
			return [];
		}

		if (Date.now() - stats.mtimeMs < 10 * renewalMilliseconds && (!isHere || isAlive(lease.pid))) {
			return [lease];
		}

		await discard(file);
		return [];
	}));
	return leases.flat();
}

const leasesDirectory = (): string => path.join(stateDirectory(), 'readers');

function isAlive(pid: number): boolean {
	try {
		return process.kill(pid, 0);
	} catch (error) {
		return codeOf(error) === 'EPERM';
	}
}
