// What a listing read from the saves of a long run, so that the next listing need not open them again.
import * as v from 'valibot';
import {readRecordSync, writeRecord} from './directory.js';
import type {Ledger} from './ledger.js';
import packageJson from '#package' with {type: 'json'};

/** By the save's name and the stamp of its files. Another version of ckptop may read more, so it starts afresh. */
export function readListing<Value>(ledger: Ledger, schema: v.GenericSchema<unknown, Value>): Map<string, Value> {
	const listingSchema = v.object({
		program: v.literal(packageJson.version),
		saves: v.array(v.tuple([v.string(), schema])),
	});
	return new Map(readRecordSync(ledger.pathOf('listing.json'), listingSchema)?.saves);
}

/** A failure is ignored, since it only makes the next listing slower. */
export async function writeListing(ledger: Ledger, saves: ReadonlyMap<string, unknown>): Promise<void> {
	const listing = {program: packageJson.version, saves: [...saves]};
	await writeRecord(ledger.pathOf('listing.json'), listing).catch(() => undefined);
}
