import type {Row} from '../../rows.js';
import {type Save, stepOf} from '../../save.js';
import {isBad} from '../../status.js';

export type Policy = {keepLast?: number; keepEvery?: number};

/** Why the policy keeps each save that it keeps. `timeline` runs from oldest to newest. */
export function keptByPolicy(timeline: Row[], {keepLast = 0, keepEvery}: Policy): Map<Save, string> {
	const kept = new Map<Save, string>();
	let counted = 0;
	for (const {save, status, partialCopy} of timeline.toReversed()) {
		// A save that is damaged or unfinished does not use up one of the last K.
		const counts = !isBad(status) && status !== 'writing' && partialCopy === undefined && !save.isLink;
		const step = stepOf(save);
		if (counted < keepLast) {
			kept.set(save, counts ? `one of the last ${keepLast}` : `among the last ${keepLast}, but not counted`);
			counted += Number(counts);
		} else if (keepEvery !== undefined && step === undefined) {
			kept.set(save, 'its step is not known');
		} else if (keepEvery !== undefined && step! % keepEvery === 0) {
			kept.set(save, `a multiple of ${keepEvery}`);
		}
	}

	return kept;
}
