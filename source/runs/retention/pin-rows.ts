import pMap from 'p-map';
import {summariseFiles} from '../../saves/file-summary.js';
import {parseSaveName} from '../../saves/names.js';
import {basename} from '../../storage/location.js';
import type {Row} from '../rows.js';
import {type Save, positionOf} from '../save.js';
import {type OutlivingPin, readOutlivingPins} from './pins.js';

/** A row for each pin whose save the run no longer has, highest step first. No file of a pin is opened. */
export async function readPinRows(
	root: string,
	saves: Save[],
	keptDirectory?: string,
	previous: readonly Row[] = [],
): Promise<Row[]> {
	const pins = await readOutlivingPins(root, saves, keptDirectory);
	// A pin is never written to, so its files are listed only once.
	const summaries = new Map(previous.map(({save}) => [save.path, save.fileSummary]));
	const rows = await pMap(pins, async pin => rowOf(pin, summaries.get(pin.path)), {concurrency: 4});
	return rows.filter(row => row !== undefined)
		.toSorted((a, b) => (positionOf(b.save) ?? 0) - (positionOf(a.save) ?? 0));
}

async function rowOf(pin: OutlivingPin, known: Save['fileSummary']): Promise<Row | undefined> {
	const {path, companions, step, metrics} = pin;
	const parsed = parseSaveName(pin.saveName);
	// With no record, only its name says that it is a checkpoint.
	const isCheckpoint = pin.stamp !== undefined || parsed.isExact;
	const fileSummary = isCheckpoint ? known ?? await summariseFiles(path, companions) : undefined;
	if (!fileSummary) {
		return undefined;
	}

	const entry = {...parsed, name: basename(path), path, companions, isLink: false, isInSeries: false};
	const metadata = {sources: [path], step, metrics};
	const save = {...entry, fileSummary, metadata, changedAt: fileSummary.modifiedAt, isPin: true};
	return {save, status: 'unchecked', metrics};
}
