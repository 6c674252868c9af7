// The saves that the run must be able to fall back on, whatever else is deleted.
import type {Control} from '../../../engine/control.js';
import {verifiesOk} from '../../choose.js';
import type {Row} from '../../rows.js';
import {type Save, isResumable} from '../../save.js';

/** For each timeline: the newest save that verifies, and the newest from which the trainer can also resume. */
export async function findResumePoints(timelines: Row[][], control: Control): Promise<Map<Save, string>> {
	const points = new Map<Save, string>();
	/* eslint-disable no-await-in-loop -- Each verification uses all the workers. */
	for (const timeline of timelines) {
		// A link may lead to a place that others clean up, and a half-copied save may pass every checksum.
		const saves = timeline.filter(({save, partialCopy}) => !save.isLink && !partialCopy).map(({save}) => save);
		const resumable = await newestThatVerifies(saves.filter(save => isResumable(save)), control);
		const good = await newestThatVerifies(saves, control);
		if (resumable) {
			points.set(resumable, 'it is the newest that the trainer can resume from');
		}

		if (good) {
			points.set(good, 'it is the last good checkpoint');
		}
	}
	/* eslint-enable no-await-in-loop */

	return points;
}

async function newestThatVerifies(saves: Save[], control: Control): Promise<Save | undefined> {
	for (const save of saves.toReversed()) {
		// eslint-disable-next-line no-await-in-loop -- Each verification uses all the workers.
		if (await verifiesOk(save, control)) {
			return save;
		}
	}

	return undefined;
}
