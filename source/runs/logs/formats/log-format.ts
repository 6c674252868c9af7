// What the readers of the log formats have in common.
import type {OpenFile} from '../../../storage/open-file.js';

/** What a log counts. A save knows where it lies on each. */
export type LogAxis = 'step' | 'samples' | 'batches';

/** What is known of a file from the records read so far. */
export type LogCursor = {
	/** Where the first record that has not been read begins. */
	offset: number;
	axis: LogAxis;
	/** Records have been lost before its end. A cut or torn tail is no damage. */
	isDamaged?: boolean;
	/** For how many milliseconds its writer may hold a record back. */
	flushDelay?: number;
	plannedSteps?: number;
	hasEnded?: boolean;
	/** An event file has a record of `add_hparams`. */
	hasHyperparameters?: boolean;
	/** The rows of a W&B log carry the trainer's step, beside the count of calls. */
	hasOwnSteps?: boolean;
};

export type LogSink = {
	/** `time` is in milliseconds, where the format has one. */
	scalar: (tag: string, step: number, value: number, time: number | undefined) => void;
	/** The run has gone back, and all that it logged from this step on is void. */
	purge: (step: number) => void;
};

/** Reads the whole records between the cursor and `size`, and moves the cursor past them. */
export type LogFormat = (file: OpenFile, size: number, cursor: LogCursor, sink: LogSink) => void;
