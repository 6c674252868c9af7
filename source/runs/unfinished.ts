// Kept work lies beside its destination, which may be anywhere. The state directory says where to look for it.
import * as v from 'valibot';
import {type KeptWork, keptMilliseconds, keptWorkIn, removeKeptWork} from '../output/kept-work.js';
import {realPathAsync, statAsync} from '../storage/async-files.js';
import {shortHash} from '../storage/local/staging-owner.js';
import {isWithin, join} from '../storage/location.js';
import {discard, readRecord, recordsIn, stateDirectory, writeRecord} from './ledger/directory.js';
import {heldDirectory} from './retention/hold/place.js';
import {keptDirectory} from './root.js';

/** `home` holds the staging directory. The paths are real ones. */
const pointerSchema = v.object({home: v.string(), destination: v.string(), sources: v.array(v.string())});

type Pointer = v.InferOutput<typeof pointerSchema>;

/** The records of unfinished uploads lie there too. */
export const unfinishedDirectory = (): string => join(stateDirectory(), 'unfinished');
const fileOf = (destination: string): string => join(unfinishedDirectory(), `${shortHash(destination)}.json`);

/** The work goes ahead even if the state directory cannot be written. */
export async function noteUnfinished({home, destination, sources}: Pointer): Promise<void> {
	const real = await Promise.all(sources.map(async source => realPathAsync(source).catch(() => source)));
	const pointer = {home, destination, sources: real};
	await writeRecord(fileOf(destination), pointer, {isPrecious: true}).catch(() => undefined);
}

export const forgetUnfinished = async (destination: string): Promise<void> => discard(fileOf(destination));

async function readPointers(): Promise<Pointer[]> {
	const files = await recordsIn(unfinishedDirectory());
	const pointers = await Promise.all(files.map(async file => readRecord(file, pointerSchema)));
	return pointers.filter(pointer => pointer !== undefined);
}

/** Every directory in which work may be kept. */
export async function homesOfKeptWork(): Promise<string[]> {
	const pointers = await readPointers();
	return pointers.map(({home}) => home);
}

/** The work that is kept from the saves in `directory`, or from their pins. What is stale is removed instead. */
export async function keptWorkFrom(directory: string, keptDir?: string): Promise<KeptWork[]> {
	const pointers = await readPointers();
	const real = pointers.length > 0 ? await realPathAsync(directory) : directory;
	const places = [real, heldDirectory(real), keptDir ?? keptDirectory(real)];
	const isOwn = (source: string): boolean => places.some(place => isWithin(source, place));
	return withoutStale(pointers.filter(({sources}) => sources.some(source => isOwn(source))));
}

/** Removes the work that has been kept for a week, wherever it is. */
export async function expireKeptWork(): Promise<void> {
	const pointers = await readPointers();
	await Promise.all(pointers.map(async pointer => {
		const stats = await statAsync(fileOf(pointer.destination));
		const age = Date.now() - (stats?.modifiedAt ?? Date.now());
		// The job itself may have run for days after it wrote the pointer.
		const kept = age > keptMilliseconds ? await withoutStale([pointer]) : [];
		if (age > 2 * keptMilliseconds && kept.length === 0) {
			await forgetUnfinished(pointer.destination);
		}
	}));
}

async function withoutStale(pointers: Pointer[]): Promise<KeptWork[]> {
	const found = await keptWorkIn(pointers.map(({home}) => home));
	const own = found.filter(work => pointers.some(({destination}) => destination === work.destination));
	await Promise.all(own.map(async work => work.whyStale !== undefined && removeKeptWork(work, work.whyStale)));
	return own.filter(work => work.whyStale === undefined);
}
