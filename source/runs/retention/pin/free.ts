// Lets prune delete a save on the strength of its pin.
import type {Control} from '../../../engine/control.js';
import {type RecordedPin, hasChecksums} from '../../../output/pin-records.js';
import {isStray, linkStatOf, realPath, refresh} from '../../../storage/files.js';
import {basename, dirname, join} from '../../../storage/location.js';
import {whileReading} from '../../leases.js';
import type {Save} from '../../save.js';
import {walkTree} from '../tree.js';
import {findPinDamage, haveSameBytes} from './checksums.js';
import {addScores, findPinOf} from './record.js';

export type FreeRequest = {save: Save; metrics?: Readonly<Record<string, number>>; keptDir?: string};

/** Why a save's pin could not stand in for it, going by listings alone. It is for a plan. */
export async function whyPinCannotFree({save, keptDir}: FreeRequest): Promise<string | undefined> {
	return whyUnfit(save, await findPinOf(save, keptDir));
}

/**
Reads the save's pin back whole, gives it the save's scores, and calls `deleteSave` while the pin is leased.
It returns the reason if the save is kept after all, and so does `deleteSave`.
*/
export async function freePinnedSave(
	{save, metrics = {}, keptDir}: FreeRequest,
	deleteSave: () => Promise<string | undefined>,
	control: Control,
): Promise<string | undefined> {
	const pin = await findPinOf(save, keptDir);
	if (!pin) {
		return whyUnfit(save, pin);
	}

	return whileReading([join(pin.kept, pin.record.pin)], async () => {
		// Reading may take hours, so the listings are checked again after it.
		const reason = whyUnfit(save, pin) ?? await whyBytesDiffer(save, pin, control) ?? whyUnfit(save, pin);
		if (reason !== undefined) {
			return reason;
		}

		await addScores(pin, {metrics});
		return deleteSave();
	});
}

function whyUnfit(save: Save, pin: RecordedPin | undefined): string | undefined {
	if (!pin) {
		return 'it has no recorded pin of the files that it has now';
	}

	const {kept, record} = pin;
	const copies = new Map(record.files.map(({source, name}) => [source, join(kept, name)]));
	refresh(save.path, dirname(join(kept, record.pin)));
	const originals = [save.name, ...save.companions]
		.flatMap(name => [...walkTree(dirname(save.path), name, {followsLinks: true})])
		.filter(({name, stats}) => stats.kind !== 'directory' && !isStray(basename(name)));
	for (const {name, stats: original} of originals) {
		const copy = copies.get(name);
		const stats = copy === undefined ? undefined : linkStatOf(copy);
		if (stats?.kind !== 'file' || realPath(copy!) !== copy) {
			return `its pin has no copy of ${name}`;
		}

		if (stats.identity === original.identity) {
			return 'its pin is made of hard links, so deleting it would free nothing';
		}
	}

	return undefined;
}

async function whyBytesDiffer(save: Save, pin: RecordedPin, control: Control): Promise<string | undefined> {
	const {kept, record} = pin;
	if (hasChecksums(record)) {
		const [problem] = await findPinDamage(pin, {}, control);
		return problem && `its pin is ${problem.status}: ${problem.message.replace(/\.$/, '')}`;
	}

	const run = dirname(save.path);
	const pairs = record.files.map(({name, source}) => ({copy: join(kept, name), original: join(run, source)}));
	return await haveSameBytes(pairs, control) ? undefined : 'its pin has other bytes';
}
