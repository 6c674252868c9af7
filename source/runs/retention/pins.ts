// Which saves of a run are pinned. It reads no tensor, so listings and the watcher can ask.
import {keptDirectory} from '../root.js';
import type {Row} from '../rows.js';
import type {Save} from '../save.js';
import {entriesInAsync, realPathAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {summariseFiles} from '../../saves/file-summary.js';
import {isOfRun, readPinRecords} from './pin/records.js';

type PinState = NonNullable<Row['pin']>;

/** `kept` for a save whose pin is of its present files, and `stale` for one that has been saved again since. */
export async function readPins(root: string, saves: Save[], kept = keptDirectory(root)): Promise<Map<Save, PinState>> {
	const pins = new Map<Save, PinState>();
	const entries = await entriesInAsync(kept).catch(() => []);
	if (entries.length === 0) {
		return pins;
	}

	const places = {run: await realPathAsync(root), kept: await realPathAsync(kept)};
	const records = await readPinRecords(kept);
	const ownRecords = records.filter(record => isOfRun(record, places));
	const unrecorded = new Set(entries.map(({name}) => name).filter(name => !records.some(({pin}) => pin === name)));
	await Promise.all(saves.map(async save => {
		const stamps = ownRecords.filter(record => record.save === save.name).map(({stamp}) => stamp);
		if (stamps.length > 0) {
			pins.set(save, stamps.includes(save.fileSummary?.stamp ?? '') ? 'kept' : 'stale');
		} else if (unrecorded.has(save.name) && save.fileSummary) {
			const copyStamp = await copyStampOf(join(kept, save.name));
			pins.set(save, copyStamp === save.fileSummary.copyStamp ? 'kept' : 'stale');
		}
	}));
	return pins;
}

// A pin is never written to, so it is looked into only once.
const copyStamps = new Map<string, {version: string | undefined; copyStamp: string | undefined}>();

/** The pins of ckptop 0.1 have no record. They show as a save's pin by having its files' names, sizes and times. */
async function copyStampOf(pin: string): Promise<string | undefined> {
	const stats = await statAsync(pin);
	if (!copyStamps.has(pin) || copyStamps.get(pin)!.version !== stats?.version) {
		const summary = await summariseFiles(pin, []).catch(() => undefined);
		copyStamps.set(pin, {version: stats?.version, copyStamp: summary?.copyStamp});
	}

	return copyStamps.get(pin)!.copyStamp;
}
