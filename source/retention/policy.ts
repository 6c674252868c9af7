import type {Row} from '../runs/rows.js';
import {type Save, stepOf} from '../runs/save.js';
import {isBad} from '../runs/status.js';

export type Policy = {keepLast?: number; keepEvery?: number};

/** Why the policy keeps each save that it keeps. The rows run from oldest to newest. */
export function keptByPolicy(rows: Row[], {keepLast = 0, keepEvery}: Policy): Map<Save, string> {
	const kept = new Map<Save, string>();
	let counted = 0;
	for (const row of rows.toReversed()) {
		const {save, status, pin} = row;
		const step = stepOf(save);
		const isRecent = counted < keepLast;
		const exemption = exemptionOf(row);
		// What cannot be resumed from does not use up one of the last K.
		const counts = exemption === undefined && !isBad(status) && status !== 'writing';
		counted += Number(counts);
		const reasons = [
			exemption,
			isRecent && (counts ? `one of the last ${keepLast}` : `among the last ${keepLast}, but not counted`),
			keepEvery !== undefined && step === undefined && 'its step is not known',
			keepEvery !== undefined && step !== undefined && step % keepEvery === 0 && `a multiple of ${keepEvery}`,
			pin !== undefined && 'it is pinned',
		];
		const reason = reasons.find(candidate => typeof candidate === 'string');
		if (reason !== undefined) {
			kept.set(save, reason);
		}
	}

	return kept;
}

// A policy applies only to what a trainer saved in the ordinary course of a run.
function exemptionOf({save, status}: Row): string | undefined {
	if (save.isLink) {
		return 'it is a symlink';
	}

	if (save.kind === 'other') {
		return 'it is not named for a step';
	}

	return save.metadata?.format === undefined && status !== 'husk' && save.kind !== 'staging' ? 'it is not a checkpoint that ckptop reads' : undefined;
}
