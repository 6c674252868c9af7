import {pinCommand} from '../../api/pin.js';
import {formatSize} from '../../core/text.js';
import {cliCommand} from '../command.js';

const methods = {reflink: 'as a reflink', copy: 'as a checked copy', link: 'as hard links', already: 'already'};

export default cliCommand({
	...pinCommand,
	lines: result => 'method' in result
		? [`Pinned ${methods[result.method]}: ${result.dst} (${formatSize(result.bytes)})`]
		: [`Released ${result.dst}${result.was_only_copy ? ', which was the only copy' : ''}.`],
});
