// Whether a run saved again after the model at its top was written: by the trainer's records, or by the files' times.
import type {Control} from '../engine/control.js';
import {takeInventory} from '../saves/inventory.js';
import {childrenOf} from '../saves/inventory/tree.js';
import {logFileOf, readMetrics} from '../saves/metrics.js';
import {isDirectory, statOf} from '../storage/files.js';
import {join} from '../storage/location.js';
import type {Stats} from '../storage/storage.js';
import {couldBeOneCopy, sameTimeMilliseconds, writeTimeOf} from './order.js';
import {openRun} from './read-run.js';
import {haveSameBytes} from './retention/pin/checksums.js';
import type {Row} from './rows.js';
import type {Save} from './save.js';

export async function findLaterSave(run: string, modelWrittenAt: number, control: Control): Promise<Save | undefined> {
	const {rows} = await openRun(run, {scope: 'files', logs: []});
	const byTimes = laterByTimes(run, modelWrittenAt, rows);
	if (byTimes) {
		return byTimes;
	}

	const byRecords = laterByRecords(run, modelWrittenAt, rows);
	// In a copy, nothing but the weights shows that a continued run replaced the model and left the old state.
	return byRecords && !await hasWeightsOf(run, byRecords, control) ? byRecords : undefined;
}

async function hasWeightsOf(run: string, save: Save, control: Control): Promise<boolean> {
	const weights = takeInventory(save.path)?.files.filter(({name, role}) => role === 'weights' && !name.includes('/'));
	const pairs = weights?.map(({name, path}) => ({copy: join(run, name), original: path})) ?? [];
	return pairs.length > 0 && haveSameBytes(pairs, control);
}

/** Unlike the times, the trainer's state beside the model survives a copy. */
function laterByRecords(run: string, modelWrittenAt: number, rows: Row[]): Save | undefined {
	const stateFile = logFileOf(run);
	const last = rows.findLast(({save, isAbandoned}) => save.isInSeries && !isAbandoned)?.save;
	// A continued run may have replaced the model, and not the state.
	if (!stateFile || !last || (statOf(stateFile)?.modifiedAt ?? 0) < modelWrittenAt - sameTimeMilliseconds) {
		return undefined;
	}

	return (readMetrics(run).epoch ?? Infinity) < (readMetrics(last.path).epoch ?? 0) ? last : undefined;
}

/** It goes file by file, since a slow copy of one whole save may take longer than a trainer's pause between two. */
function laterByTimes(run: string, modelWrittenAt: number, rows: Row[]): Save | undefined {
	const later = rows.map(({save}) => save).filter(save => writeTimeOf(save) > modelWrittenAt)
		.toSorted((a, b) => writeTimeOf(a) - writeTimeOf(b));
	const last = later.findLast(({isInSeries}) => isInSeries);
	if (!last) {
		return undefined;
	}

	const written = [...childrenOf(run).map(({stats}) => stats), ...later.flatMap(save => statsOfFiles(save))]
		.flatMap(file => file?.kind === 'file' ? {writtenAt: file.modifiedAt, bytes: file.size} : [])
		.filter(({writtenAt}) => writtenAt >= modelWrittenAt && writtenAt <= writeTimeOf(last));
	return couldBeOneCopy(written) ? undefined : last;
}

function statsOfFiles({path, fileSummary}: Save): Array<Stats | undefined> {
	return isDirectory(path) ? fileSummary!.names.map(name => statOf(join(path, name))) : [statOf(path)];
}
