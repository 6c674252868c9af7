// The digest that each file without a checksum had when it was first verified. It holds until the file is rewritten.
import * as v from 'valibot';
import type {FileDigest} from '../../engine/file-digests.js';
import type {SaveDigests} from '../../models/examine/digests.js';
import {digestOf} from '../../saves/file-summary.js';
import {realPathAsync, statAsync} from '../../storage/async-files.js';
import {relative} from '../../storage/location.js';
import type {Stats} from '../../storage/storage.js';
import {readRecord, writeRecord} from './directory.js';
import type {SaveIdentity} from './identity.js';
import {type SavePlace, placeOf} from './ledger.js';

const entrySchema = v.object({
	/** Relative to the save. */
	name: v.string(),
	stamp: v.string(),
	crc32: v.number(),
	verifiedAt: v.number(),
});

type Entry = v.InferOutput<typeof entrySchema>;

const recordSchema = v.object({files: v.array(entrySchema)});

export type DigestComparison = {
	/** The files that hold other bytes than they first did, under the same size and time. */
	changed: Array<FileDigest & {verifiedAt: number}>;
	/** Stores the digests of the files that are new or rewritten. A first digest is never replaced. */
	recordNew: () => Promise<void>;
};

/** `startedAt` is when the verification began. */
export async function compareDigests(
	{save, files}: SaveDigests,
	identity: SaveIdentity | undefined,
	startedAt: number,
): Promise<DigestComparison> {
	const place = placeOf(await realPathAsync(save));
	const own = await readEntries(place);
	const former = identity === undefined ? [] : await place.ledger.formerPlaces(place.name, identity).catch(() => []);
	const inherited = await Promise.all(former.map(async each => readEntries(each)));
	const known = new Map([...inherited.flat(), ...own].map(entry => [keyOf(entry), entry]));

	const entries = new Map(own.map(entry => [entry.name, entry]));
	const changed: DigestComparison['changed'] = [];
	for (const file of files) {
		// eslint-disable-next-line no-await-in-loop -- Thousands of requests at once would make the heap grow.
		const stats = await statAsync(file.path);
		if (stats?.version !== file.version || mayChangeUnseen(stats, startedAt)) {
			continue;
		}

		const now = {name: relative(save, file.path), stamp: stampOf(stats), crc32: file.crc32, verifiedAt: startedAt};
		const first = known.get(keyOf(now)) ?? now;
		entries.set(now.name, first);
		if (first.crc32 !== now.crc32) {
			changed.push({...file, verifiedAt: first.verifiedAt});
		}
	}

	return {
		changed,
		async recordNew() {
			const stored = new Set(own);
			if ([...entries.values()].some(entry => !stored.has(entry))) {
				await writeRecord(recordFile(place), {files: [...entries.values()]}, {isPrecious: true});
			}
		},
	};
}

const recordFile = ({ledger, name}: SavePlace): string => ledger.pathOf('digests', `${digestOf([name])}.json`);

async function readEntries(place: SavePlace): Promise<Entry[]> {
	const record = await readRecord(recordFile(place), recordSchema);
	return record?.files ?? [];
}

const keyOf = ({name, stamp}: Entry): string => `${stamp} ${name}`;

/** It leaves out the inode, which a move to another disk changes. An object in a bucket has its ETag in its version. */
const stampOf = ({disk, size, modifiedNs, version}: Stats): string => disk ? `${size} ${modifiedNs}` : version;

const coarsestClock = 2000;

/** Lustre and some others keep whole seconds, so a file that was written just now may be again under the same time. */
function mayChangeUnseen({disk, modifiedAt, modifiedNs}: Stats, startedAt: number): boolean {
	return disk !== undefined && modifiedNs % 1_000_000_000n === 0n && Math.abs(startedAt - modifiedAt) < coarsestClock;
}
