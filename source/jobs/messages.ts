import type {Progress} from '../engine/control.js';

/** What a command tells the process that forked it. It then prints nothing itself. */
export type ChildMessage
	= | {type: 'progress'} & Progress
		| {type: 'warning'; message: string}
	/** What `--json` would have printed; once for each line of it. */
		| {type: 'result'; value: unknown}
		| {type: 'error'; message: string};

export type ParentMessage = {type: 'pause'} | {type: 'resume'};

/** Set to `1` by a parent that wants these messages. An IPC channel alone may be some other program's. */
export const childVariable = 'CKPTOP_CHILD';
