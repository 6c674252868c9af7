import {join, relative} from '../../storage/location.js';
import {writeTimeOf} from '../order.js';
import {type Row, mainRows} from '../rows.js';
import {type Save, isFinalModel, stepOf} from '../save.js';
import {isUnfinished} from '../status.js';
import type {LogRequest, LoggedSave} from './run-log.js';

/** The newest save may be damaged, so its log is sought in this many. */
const savesSearched = 3;

/**
The log tells of the weights that were being trained, and not of a second model such as an EMA. A final model may have
the weights of the best save, and the step of the last.
*/
export function takesLoggedScores(save: Save): boolean {
	return stepOf(save) !== undefined && (save.isInSeries || (save.kind === 'other' && !isFinalModel(save)));
}

/** Where logs are named for a sweep, each run's lie below them under that run's own name. */
export function namedLogsOf(run: string, sweep: string, named: string[] | undefined): string[] | undefined {
	return named?.map(folder => join(folder, relative(sweep, run)));
}

/** What to ask of a run's logs. `rows` run from oldest to newest. */
export function logRequestFor(root: string, rows: readonly Row[], named: string[] | undefined): LogRequest {
	const saves = rows.filter(({save}) => takesLoggedScores(save)).map(({save}): LoggedSave => {
		const {samples, batches} = save.metadata ?? {};
		return {path: save.path, step: stepOf(save)!, writtenAt: writeTimeOf(save), samples, batches};
	});
	const finished = mainRows(rows).filter(({status}) => !isUnfinished(status));
	return {root, named, saves, newestSaves: finished.slice(-savesSearched).map(({save}) => save.path)};
}
