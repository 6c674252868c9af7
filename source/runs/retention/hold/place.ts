// Where holds lie: `<run>-held/IDENTITY.OWNER/NAME`. The path alone says which save of which run a hold stands for.
import {digestOf} from '../../../saves/file-summary.js';
import {basename, dirname, join} from '../../../storage/location.js';
import {stateDirectory} from '../../ledger/directory.js';
import type {SaveIdentity} from '../../ledger/identity.js';

const suffix = '-held';
const folderName = /^([\da-f]{24}-[\da-f]{12}-[^/]+)\.([\da-f]{6})$/;

/** `owner` stands for the state directory whose duties the hold serves. */
export type HoldPlace = {root: string; identity: SaveIdentity; owner: string};

/** Watchers with different state directories know nothing of each other's duties, so they must not share a hold. */
export const ownerOfHolds = (): string => digestOf([stateDirectory()]).slice(0, 6);

export const holdRecordName = '.ckptop-hold.json';

export const heldDirectory = (realRoot: string): string => realRoot + suffix;

export const holdFolder = ({root, identity, owner}: HoldPlace): string =>
	join(heldDirectory(root), `${identity}.${owner}`);

/** Undefined unless `folder` is named as that of a hold. */
export function parseHoldFolder(folder: string): HoldPlace | undefined {
	const [, identity, owner] = folderName.exec(basename(folder)) ?? [];
	const held = dirname(folder);
	const root = held.slice(0, -suffix.length);
	return identity && owner && held.endsWith(suffix) ? {root, identity, owner} : undefined;
}

/** The directory of a save's run: the one that it lies in, or for a hold the one that it came from. */
export const runOf = (save: string): string => parseHoldFolder(dirname(save))?.root ?? dirname(save);
