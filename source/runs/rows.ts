import {
	type Save, isAlias, stepOf, versionDetails,
} from './save.js';
import {type Status, problemsOf} from './status.js';

/** A save as it is shown. */
export type Row = {
	save: Save;
	status: Status;
	/** While it is being verified, from 0 to 1. */
	progress?: number;
	/** `stale`: the trainer has saved this step again since the copy was made. */
	pin?: 'kept' | 'stale';
	/** Sound bytes that still deserve a look. */
	anomaly?: string;
	metrics?: Readonly<Record<string, number>>;
	/** It has the best value of the run's metric. */
	isBest?: boolean;
	/** It has a higher step than the live run, and was left by an earlier attempt. */
	isAbandoned?: boolean;
};

/** The run's world size, from the newest save that records one. */
export function worldSizeOf(rows: readonly Row[]): number | undefined {
	return rows.findLast(({save}) => save.metadata?.worldSize)?.save.metadata?.worldSize;
}

// A jump is a change in the norm of over 10% that is also five times the change before it.
const jump = 0.1;
const jumpOverUsual = 5;

/** Flags a norm that jumps, and weights that have not moved. The rows run from oldest to newest. */
export function flagAnomalies(rows: Row[]): Row[] {
	let before: Save | undefined;
	let usual = 0;
	for (const row of rows) {
		const {save} = row;
		const step = stepOf(save);
		if (save.verdict?.status !== 'ok' || isAlias(save) || (before && step !== undefined && step === stepOf(before))) {
			// Across checkpoints that were never verified, a slow drift would look like a jump.
			before = row.status === 'unchecked' || row.status === 'queued' ? undefined : before;
			continue;
		}

		const change = (normOf(save) / normOf(before)) - 1;
		row.anomaly = before && anomalyOf(save, before, change, usual);
		usual = Math.abs(change) || 0;
		before = save;
	}

	return rows;
}

const normOf = (save: Save | undefined): number => save?.verdict?.norm ?? Number.NaN;

function anomalyOf({verdict}: Save, before: Save, change: number, usual: number): string | undefined {
	if (verdict?.signature && verdict.signature === before.verdict?.signature) {
		return `same weights as ${before.name}`;
	}

	const isJump = Number.isFinite(change) && Math.abs(change) > Math.max(jump, jumpOverUsual * usual);
	return isJump ? `norm ${change > 0 ? 'up' : 'down'} ${Math.round(Math.abs(change) * 100)}%` : undefined;
}

/** A row as `list --json` and the events of `watch --json` give it. */
export function rowJson({save, status, pin, anomaly}: Row): Record<string, unknown> {
	const {name, path, fileSummary, metadata, verdict} = save;
	const forge = save.kind === 'manifest' ? versionDetails(metadata?.details) : {};
	return {
		name,
		path,
		step: stepOf(save) ?? null,
		format: metadata?.format ?? null,
		status,
		evidence: status === 'ok' ? verdict?.evidence : null,
		problem: problemsOf(save)[0] ?? null,
		anomaly: anomaly ?? null,
		bytes: fileSummary?.bytes ?? null,
		modified: fileSummary ? new Date(fileSummary.modifiedAt).toISOString() : null,
		world_size: metadata?.worldSize ?? null,
		loss: metadata?.loss ?? null,
		norm: verdict?.norm ?? null,
		pinned: pin === 'kept',
		...forge,
	};
}
