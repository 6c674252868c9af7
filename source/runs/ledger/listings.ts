// What a listing read from the saves of a long run, so that the next listing need not open them again.
import path from 'node:path';
import * as v from 'valibot';
import {readRecordSync, runRecords, writeRecord} from './directory.js';
import packageJson from '#package' with {type: 'json'};

const fileOf = (realRoot: string): string => path.join(runRecords(realRoot), 'listing.json');

/** By the save's name and the stamp of its files. Another version of ckptop may read more, so it starts afresh. */
export function readListing<Value>(realRoot: string, schema: v.GenericSchema<unknown, Value>): Map<string, Value> {
	const listingSchema = v.object({
		program: v.literal(packageJson.version),
		saves: v.array(v.tuple([v.string(), schema])),
	});
	return new Map(readRecordSync(fileOf(realRoot), listingSchema)?.saves);
}

/** A failure is ignored, since it only makes the next listing slower. */
export async function writeListing(realRoot: string, saves: ReadonlyMap<string, unknown>): Promise<void> {
	await Promise.allSettled([
		writeRecord(fileOf(realRoot), {program: packageJson.version, saves: [...saves]}),
		writeRecord(path.join(runRecords(realRoot), 'run.json'), {path: realRoot}),
	]);
}
