// The model that a trainer leaves at the top of its run. If the run is then continued, that model stays as it was.
import {type AllowOptions, refuseUnlessAllowed} from '../core/allow.js';
import {UserError} from '../core/errors.js';
import {standardEntry} from '../formats/hf/files.js';
import {isRunDirectory} from '../saves/boundaries.js';
import {childrenOf} from '../saves/inventory/tree.js';
import {isDirectory, listDirectory, statOf} from '../storage/files.js';
import {join} from '../storage/location.js';
import type {Stats} from '../storage/storage.js';
import type {Save} from './save.js';

/** Refuses a run's directory that stands for its final model, if the run has saved since. If allowed, it warns. */
export async function checkFinalModel(source: string, options: AllowOptions): Promise<string[]> {
	const entry = isDirectory(source) ? standardEntry(listDirectory(source)) : undefined;
	const stats = entry !== undefined && isRunDirectory(source) ? statOf(join(source, entry)) : undefined;
	if (!stats) {
		return [];
	}

	const [{openRun}, {couldBeOneCopy, writeTimeOf}] = await Promise.all([
		import('./read-run.js'),
		import('./order.js'),
	]);
	const {rows} = await openRun(source, {scope: 'files', logs: []});
	const later = rows.map(({save}) => save).filter(save => writeTimeOf(save) > stats.modifiedAt)
		.toSorted((a, b) => writeTimeOf(a) - writeTimeOf(b));
	const last = later.findLast(({isInSeries}) => isInSeries);
	if (!last) {
		return [];
	}

	// It goes file by file, since a slow copy of one whole save may take longer than a trainer's pause between two.
	const written = [...childrenOf(source).map(child => child.stats), ...later.flatMap(save => statsOfFiles(save))]
		.flatMap(file => file?.kind === 'file' ? {writtenAt: file.modifiedAt, bytes: file.size} : [])
		.filter(({writtenAt}) => writtenAt >= stats.modifiedAt && writtenAt <= writeTimeOf(last));
	if (couldBeOneCopy(written)) {
		return [];
	}

	const {name, path} = last;
	const message = `The model at the top of ${source} is older than ${name}, so the run went on after it was written. `
		+ 'Give one of its saves: `ckptop latest` prints the newest good one.';
	return [refuseUnlessAllowed(new UserError('outdated-model', message, {path: source, newer: path}), options)];
}

function statsOfFiles({path, fileSummary}: Save): Array<Stats | undefined> {
	return isDirectory(path) ? fileSummary!.names.map(name => statOf(join(path, name))) : [statOf(path)];
}
