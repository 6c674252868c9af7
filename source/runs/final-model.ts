// The model that a trainer leaves at the top of its run. If the run is then continued, that model stays as it was.
import {type AllowOptions, refuseUnlessAllowed} from '../core/allow.js';
import {UserError} from '../core/errors.js';
import type {Control} from '../engine/control.js';
import {standardEntry} from '../formats/hf/files.js';
import {isRunDirectory} from '../saves/boundaries.js';
import {isDirectory, listDirectory, statOf} from '../storage/files.js';
import {join} from '../storage/location.js';

/** Refuses a run's directory that stands for its final model, if the run has saved since. If allowed, it warns. */
export async function checkFinalModel(source: string, options: AllowOptions, control: Control): Promise<string[]> {
	const entry = isDirectory(source) ? standardEntry(listDirectory(source)) : undefined;
	const stats = entry !== undefined && isRunDirectory(source) ? statOf(join(source, entry)) : undefined;
	if (!stats) {
		return [];
	}

	// Most sources are no runs, and need none of the code that reads one.
	const {findLaterSave} = await import('./later-save.js');
	const later = await findLaterSave(source, stats.modifiedAt, control);
	if (!later) {
		return [];
	}

	const message = `The model at the top of ${source} is older than ${later.name}, so the run went on after it was `
		+ 'written. Give one of its saves: `ckptop latest` prints the newest good one.';
	return [refuseUnlessAllowed(new UserError('outdated-model', message, {path: source, newer: later.path}), options)];
}
