import {restoreCommand} from '../../api/restore.js';
import {formatSize} from '../../core/text.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...restoreCommand,
	lines: ({dst, bytes, resume}) => [`Restored ${dst} (${formatSize(bytes)})`, resume],
});
