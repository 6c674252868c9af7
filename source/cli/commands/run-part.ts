import {runPartCommand} from '../../api/run-part.js';
import {cliCommand} from '../command.js';

export default cliCommand({
	...runPartCommand,
	lines: ({part, already_done, seconds}) =>
		[already_done ? `Part ${part} was already done` : `Part ${part} is done, in ${seconds.toFixed(1)} s`],
});
