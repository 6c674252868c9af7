/**
A run's ledger is all that ckptop knows of the run beyond its files. It is a folder of the state directory:

	ledgers/RUN/
		saves/         each save that was verified, also after its rotation     saves.ts
		statistics/    the figures of its tensors, in binary                    statistics-table.ts
		scores/        what `ckptop metric` recorded                            scores.ts
		duties/        what the watcher owes, and what it has done              owed.ts
		digests/       the first digest of each file without a checksum         digests.ts
		verdicts/      a cache of what verify found                             verdicts.ts
		listing.json   a cache of the saves' metadata                           listings.ts
		sources/       the ledgers of the places where the run's saves lay before
	identities/CONTENTS/  which ledgers know a save with these contents

RUN is a digest of the run's real path. A run that was moved starts a new ledger, which finds the old one by the
identities of its saves. Nothing expires, since a run that is gone cannot be told from one that is not mounted.
*/
import path from 'node:path';
import pMap from 'p-map';
import * as v from 'valibot';
import {digestOf} from '../../saves/file-summary.js';
import {statAsync} from '../../storage/async-files.js';
import {basename, join} from '../../storage/location.js';
import {runOf} from '../retention/hold/place.js';
import {readRecord, requireRecordsIn, stateDirectory, writeRecord} from './directory.js';
import {type SaveIdentity, compareIdentities, contentsKeyOf} from './identity.js';

type Section
	= | 'saves' | 'statistics' | 'scores' | 'duties' | 'digests' | 'verdicts'
		| 'listing.json' | 'sources' | 'migrated.json';

const sightingSchema = v.object({root: v.string(), name: v.string(), identity: v.string(), writtenAt: v.number()});

/** Says that the ledger of `root` has records of a save. */
type Sighting = v.InferOutput<typeof sightingSchema>;

/** What a ledger knows a save by. */
export type SaveKey = Omit<Sighting, 'root'>;

/** Another ledger that has records of one of this run's saves, or of one that looks like it. */
export type Relative = {
	ledger: Ledger;
	/** The save has left that place, so that ledger's past is this run's past. */
	isSource: boolean;
	/** When the newest save that both know was written. Later ones there belong to another run. */
	sharedUntil: number;
};

/** Where a save's records are kept. */
export type SavePlace = {ledger: Ledger; name: string};

const lookupsAtOnce = 8;
const mostLookedUp = 200;

export class Ledger {
	/** The run's directory, with its symbolic links resolved. */
	readonly root: string;
	private readonly digest: string;
	private readonly directory: string;

	constructor(realRoot: string) {
		this.root = realRoot;
		this.digest = digestOf([realRoot]);
		this.directory = path.join(stateDirectory(), 'ledgers', this.digest);
	}

	pathOf(section: Section, name = ''): string {
		return path.join(this.directory, section, name);
	}

	/** Lets the ledger of any place to which this save is moved find this one. */
	async announce({name, identity, writtenAt}: SaveKey): Promise<void> {
		const file = path.join(sightingsOf(identity), `${this.digest}-${digestOf([name, identity])}.json`);
		await writeRecord(file, {root: this.root, name, identity, writtenAt}, {isPrecious: true});
	}

	/** The other ledgers that know any of these saves, and those that knew this run's earlier ones. */
	async relatives(identities: readonly SaveIdentity[]): Promise<Relative[]> {
		const sources = await readSightings(await requireRecordsIn(this.pathOf('sources')));
		const byRoot = new Map(sources.map(source => [source.root, asRelative(source, true)]));
		const found = await pMap(await withSightings([...new Set(identities)]), async identity => {
			const files = await requireRecordsIn(sightingsOf(identity));
			const sightings = await readSightings(files.filter(file => !path.basename(file).startsWith(this.digest)));
			return sightings.map(sighting =>
				({...sighting, likeness: compareIdentities(identity, sighting.identity)}));
		}, {concurrency: lookupsAtOnce});

		const related = found.flat().filter(({likeness}) => likeness !== 'different');
		for (const {likeness, ...sighting} of related.toSorted((a, b) => b.writtenAt - a.writtenAt)) {
			const known = byRoot.get(sighting.root);
			if (known?.isSource !== true) {
				// eslint-disable-next-line no-await-in-loop -- One save that has left settles it for its ledger.
				const isSource = likeness === 'same' && await this.adoptIfLeft(sighting);
				byRoot.set(sighting.root, known && !isSource ? known : asRelative(sighting, isSource));
			}
		}

		return [...byRoot.values()];
	}

	/** Where a save's records were kept before it, or its run, was moved or renamed. */
	async formerPlaces(name: string, identity: SaveIdentity): Promise<SavePlace[]> {
		const sightings = await readSightings(await requireRecordsIn(sightingsOf(identity)));
		const same = sightings.filter(sighting => compareIdentities(identity, sighting.identity) === 'same');
		const left = await pMap(same, async sighting => await hasLeft(sighting) ? [sighting] : []);
		// Damage may change a save's identity, but the run's other saves still show where it came from.
		const relatives = await this.relatives([identity]);
		return [
			...left.flat().map(sighting => ({ledger: new Ledger(sighting.root), name: sighting.name})),
			...relatives.filter(({isSource}) => isSource).map(({ledger}) => ({ledger, name})),
		];
	}

	/** The link is stored, since it must outlive the saves by which it was found. */
	private async adoptIfLeft(sighting: Sighting): Promise<boolean> {
		const isSource = await hasLeft(sighting);
		if (isSource) {
			const file = this.pathOf('sources', `${digestOf([sighting.root])}.json`);
			await writeRecord(file, sighting).catch(() => undefined);
		}

		return isSource;
	}
}

/**
Where a save's records are kept. A link such as last.ckpt is followed, so that they stay with the weights.
Those of a hold are its run's.
*/
export function placeOf(realSave: string): SavePlace {
	return {ledger: new Ledger(runOf(realSave)), name: basename(realSave)};
}

const hasLeft = async ({root, name}: Sighting): Promise<boolean> =>
	statAsync(join(root, name)).then(stats => !stats, () => false);

const sightingsOf = (identity: SaveIdentity): string =>
	path.join(stateDirectory(), 'identities', contentsKeyOf(identity));

/** Leaves out those that have none, where one listing is cheaper than asking for each. */
async function withSightings(identities: SaveIdentity[]): Promise<SaveIdentity[]> {
	if (identities.length <= mostLookedUp) {
		return identities;
	}

	const folders = await requireRecordsIn(path.join(stateDirectory(), 'identities'));
	const keys = new Set(folders.map(folder => path.basename(folder)));
	return identities.filter(identity => keys.has(contentsKeyOf(identity)));
}

async function readSightings(files: string[]): Promise<Sighting[]> {
	const sightings = await Promise.all(files.map(async file => readRecord(file, sightingSchema)));
	return sightings.filter(sighting => sighting !== undefined);
}

function asRelative({root, writtenAt}: Sighting, isSource: boolean): Relative {
	return {ledger: new Ledger(root), isSource, sharedUntil: writtenAt};
}
