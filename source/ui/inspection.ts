import type {Description} from '../operations/inspect.js';
import {resultsOf, runChild} from '../jobs/child.js';

/** What `inspect --json` says. */
export type Inspected = Description & {valid_world_sizes?: number[]};

/** Reads one checkpoint's metadata in a child. Until the answer comes it has neither `value` nor `error`. */
export class Inspection {
	value: Inspected | undefined;
	error: string | undefined;
	readonly cancel: () => void;

	constructor(words: string[], onAnswer: () => void) {
		const child = runChild(['inspect', ...words], {isUrgent: true});
		this.cancel = child.cancel;
		void child.outcome.then(outcome => {
			this.value = resultsOf<Inspected>(outcome)[0];
			this.error = outcome.error;
			onAnswer();
		});
	}
}
