// From what a user typed to a save, its run, and the directory that holds the run's pins.
import {UserError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {enclosingSave, isTrackerName, parseSaveName} from '../../../saves/names.js';
import {locateCheckpoint} from '../../../saves/open.js';
import {exists, namesIn, realPath} from '../../../storage/files.js';
import {basename, dirname, isWithin, join} from '../../../storage/location.js';
import {keptDirectory} from '../../root.js';
import type {PinPlaces} from '../pins.js';

/** The whole save that `source` names or is a part of, since that is what the trainer's rotation deletes. */
export function wholeSaveOf(source: string): string {
	const located = exists(source) ? locateCheckpoint(source)?.path ?? source : source;
	const isSave = parseSaveName(basename(source)).number !== undefined && isWithin(located, source);
	const save = enclosingSave(isSave ? source : located);
	return !isSave && liesInSave(save) ? dirname(save) : save;
}

/** As `checkpoint-4/model.safetensors` and `checkpoint-4/unet` do. */
function liesInSave(path: string): boolean {
	const parent = dirname(path);
	const {kind, isExact} = parseSaveName(basename(parent));
	return isExact && kind !== 'numbered' && exists(parent) && locateCheckpoint(parent)?.path === parent;
}

export function placesOf(root: string, kept = keptDirectory(root)): PinPlaces {
	const places = {run: realPath(root), kept: realPath(kept)};
	if (isWithin(places.kept, places.run)) {
		const problem = `${kept} lies in the run directory, where the trainer could rotate it away.`;
		throw new UserError('output-inside-run', `${problem} Choose another with ${mention('keptDir')}.`, {path: kept});
	}

	return places;
}

/**
Whether a copy in `kept` that has no record can be taken for a pin of ckptop 0.1. Anywhere but in the run's default kept
directory, a copy with the same bytes may be a save of another run. So may one behind a symbolic link.
*/
export function mayHoldUnrecordedPins(root: string, kept: string): boolean {
	const defaults = [realPath(root), join(realPath(dirname(root)), basename(root))].map(run => keptDirectory(run));
	return defaults.includes(kept) && !namesIn(kept).some(name => isTrackerName(name));
}
