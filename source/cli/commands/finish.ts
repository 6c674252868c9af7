import {finishCommand} from '../../api/finish.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';
import {verdictLines, verdictStatus} from './verify.js';

export default cliCommand({
	...finishCommand,
	lines: result => 'status' in result ? verdictLines(result) : writtenLines(result),
	exitStatus: (result, _, output) => 'status' in result ? verdictStatus(result, output) : 0,
});
