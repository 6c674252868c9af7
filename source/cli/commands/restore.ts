import {restoreCommand} from '../../api/restore.js';
import {formatSize} from '../../core/text.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...restoreCommand,
	lines({dst, bytes, from_run: run, step, resume}) {
		const origin = run === null ? [] : [`It was pinned from ${run}${step === null ? '' : `, at step ${step}`}.`];
		return [`Restored ${dst} (${formatSize(bytes)})`, ...origin, resume];
	},
});
