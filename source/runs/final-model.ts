// The model that a trainer leaves at the top of its run. If the run is then continued, that model stays as it was.
import {type AllowOptions, refuseUnlessAllowed} from '../core/allow.js';
import {UserError} from '../core/errors.js';
import {standardEntry} from '../formats/hf/files.js';
import {isRunDirectory} from '../saves/boundaries.js';
import {isDirectory, listDirectory, statOf} from '../storage/files.js';
import {join} from '../storage/location.js';

/** Refuses a run's directory that stands for its final model, if the run has saved since. If allowed, it warns. */
export async function checkFinalModel(source: string, options: AllowOptions): Promise<string[]> {
	const entry = isDirectory(source) ? standardEntry(listDirectory(source)) : undefined;
	const stats = entry !== undefined && isRunDirectory(source) ? statOf(join(source, entry)) : undefined;
	if (!stats) {
		return [];
	}

	const [{openRun}, {couldBeOneCopy}] = await Promise.all([import('./read-run.js'), import('./order.js')]);
	const {rows} = await openRun(source, {scope: 'files', logs: []});
	const model = {writtenAt: stats.modifiedAt, bytes: stats.size};
	const later = rows.map(({save}) => save)
		.filter(({isInSeries, fileSummary}) => isInSeries && (fileSummary?.writtenAt ?? 0) > model.writtenAt);
	if (couldBeOneCopy([model, ...later.map(({fileSummary}) => fileSummary!)])) {
		return [];
	}

	const {name, path} = later.at(-1)!;
	const message = `The model at the top of ${source} is older than ${name}, so the run went on after it was written. `
		+ 'Give one of its saves: `ckptop latest` prints the newest good one.';
	return [refuseUnlessAllowed(new UserError('outdated-model', message, {path: source, newer: path}), options)];
}
