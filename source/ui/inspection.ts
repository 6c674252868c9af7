import {resultsOf, runChild} from '../run/jobs/child.js';

/** What `inspect --json` says. */
export type Inspected = {
	format: string;
	step: number | null;
	world_size: number | null;
	tensors: number | null;
	weight_bytes: number | null;
	export_family: string | null;
	has_optimizer: boolean;
	reshards_to: string | null;
	valid_world_sizes?: number[];
	dtypes: Record<string, number>;
	files: Array<{name: string; bytes: number; rank: number | null}>;
	warnings: string[];
	weights?: Record<string, {dtype: string; shape: number[]}>;
};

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
