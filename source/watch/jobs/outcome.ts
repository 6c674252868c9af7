import type {ErrorFields} from '../../core/errors.js';
import type {ParentMessage} from './messages.js';

/** What a child process reported before it ended. */
export type Outcome = {
	/** One value for each line that the command would have printed with `--json`. Read them with `resultOf`. */
	results: readonly unknown[];
	warnings: readonly string[];
	/** The message of the error that it failed with. */
	error?: string;
	errorCode?: string;
	errorFields?: ErrorFields;
};

export type Child = {
	/** Never rejects. */
	outcome: Promise<Outcome>;
	send: (message: ParentMessage) => void;
	/** It clears up, as after Ctrl-C. */
	cancel: () => void;
	/** It stops, and keeps its work. */
	interrupt: () => void;
	/** This process lets go of it, and may exit. Returns its process id, if it runs on this host. */
	leave: () => number | undefined;
};
