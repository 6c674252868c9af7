import {type Save, isResumable, stepOf, versionDetails} from './save.js';
import {type Status, isBad, problemsOf} from './status.js';

/** A save, with what follows from the time and from the other saves of its run. */
export type Row = {
	save: Save;
	status: Status;
	/** While it is being verified, from 0 to 1. */
	progress?: number;
	/** `stale`: the trainer has saved this step again since the copy was made. */
	pin?: 'kept' | 'stale';
	/** Something odd about weights whose bytes are sound, such as a norm that jumps. */
	anomaly?: string;
	/** Why it seems to be a copy that is not finished. */
	partialCopy?: string;
	/** What the trainer measured, and what `ckptop metric` recorded. */
	metrics?: Readonly<Record<string, number>>;
	/** It has the best value of the run's metric. */
	isBest?: boolean;
	/** It has a higher step than the live run's saves, and was left by an earlier attempt. */
	isAbandoned?: boolean;
};

/** The run's world size, from the newest save that records one. */
export function worldSizeOf(rows: readonly Row[]): number | undefined {
	return rows.findLast(({save}) => save.metadata?.worldSize)?.save.metadata?.worldSize;
}

/** The rows of the live run's own series, or all but the links in a directory that has no series. */
export function mainRows(rows: readonly Row[]): Row[] {
	const live = rows.filter(({save, isAbandoned}) => !isAbandoned && !(save.isLink && save.kind === 'other'));
	const inSeries = live.filter(({save}) => save.isInSeries);
	return inSeries.length > 0 ? inSeries : live;
}

/** A row as `list --json` and the events of `watch --json` give it. */
export function rowJson(row: Row): Record<string, unknown> {
	const {save, status} = row;
	const {name, path, fileSummary, metadata, verdict} = save;
	const values = {
		name,
		path,
		step: stepOf(save),
		format: metadata?.format,
		status,
		evidence: status === 'ok' ? verdict?.evidence : undefined,
		problem: problemsOf(save)[0],
		anomaly: row.anomaly,
		bytes: fileSummary?.bytes,
		modified: fileSummary && new Date(fileSummary.modifiedAt).toISOString(),
		world_size: metadata?.worldSize,
		loss: metadata?.loss,
		norm: verdict?.norm,
		pinned: row.pin === 'kept',
		resumable: isBad(status) ? false : isResumable(save),
		adapter: metadata?.isAdapter === true,
		metrics: row.metrics ?? {},
		best: row.isBest === true,
		series: save.series,
		companions: save.companions,
		abandoned: row.isAbandoned === true,
		partial_copy: row.partialCopy,
		...(save.kind === 'manifest' && versionDetails(metadata?.details)),
	};
	// JSON would leave out the key of an unknown value.
	return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, value ?? null]));
}
