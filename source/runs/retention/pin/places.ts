// From what a user typed to a save, its run, and the directory that holds the run's pins.
import {UserError} from '../../../core/errors.js';
import {keptDirectory} from '../../root.js';
import {exists, realPath} from '../../../storage/files.js';
import {basename, dirname, isWithin} from '../../../storage/location.js';
import {enclosingSave, parseSaveName} from '../../../saves/names.js';
import {locateCheckpoint} from '../../../saves/open.js';
import type {Places} from './records.js';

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

export function placesOf(save: string, keptDirectoryFlag: string | undefined): Places {
	const root = dirname(save);
	const kept = keptDirectoryFlag ?? keptDirectory(root);
	const places = {run: realPath(root), kept: realPath(kept)};
	if (isWithin(places.kept, places.run)) {
		const problem = `${kept} lies in the run directory, where the trainer could rotate it away.`;
		throw new UserError('output-inside-run', `${problem} Choose another with --kept-dir.`, {path: kept});
	}

	return places;
}
