// Opens a ledger, after bringing over whatever an earlier release stored about its run.
import path from 'node:path';
import {realPathAsync} from '../../storage/async-files.js';
import {recordsIn, stateDirectory} from './directory.js';
import type {SaveIdentity} from './identity.js';
import {Ledger, type SaveKey, placeOf} from './ledger.js';

export async function openLedger(root: string): Promise<Ledger> {
	const ledger = new Ledger(await realPathAsync(root));
	const states = await recordsIn(stateDirectory());
	// The migration needs the readers, so it is loaded only where version 1 has left its folders.
	if (states.some(folder => ['checkpoints', 'runs'].includes(path.basename(folder)))) {
		const {migrate} = await import('./migrate.js');
		await migrate(ledger);
	}

	return ledger;
}

type LocatedSave = {path: string; identity: SaveIdentity; writtenAt: number};

/** The ledger that holds a save's records, and the key to them. */
export async function openLedgerOf(save: LocatedSave): Promise<{ledger: Ledger; key: SaveKey}> {
	const {ledger: {root}, name} = placeOf(await realPathAsync(save.path));
	return {ledger: await openLedger(root), key: {name, identity: save.identity, writtenAt: save.writtenAt}};
}
