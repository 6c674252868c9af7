import {pinCommand} from '../../api/pin.js';
import {formatSize} from '../../core/text.js';
import {cliCommand} from '../command.js';

const methods = {reflink: 'as a reflink', copy: 'as a checked copy', link: 'as hard links', already: 'already'};

export default cliCommand({
	...pinCommand,
	lines(result) {
		if (!('method' in result)) {
			return [`Released ${result.dst}${result.was_only_copy ? ', which was the only copy' : ''}.`];
		}

		const {method, status, dst, bytes, twin} = result;
		const how = status === 'ok' ? methods[method] : `although it is ${status}`;
		return [`Pinned ${how}: ${dst} (${formatSize(bytes)})`, ...twin ? [`With it: ${twin}`] : []];
	},
});
