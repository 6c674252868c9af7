import {mergeCommand} from '../../api/merge.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({
	...mergeCommand,
	lines: writtenLines,
	optionOfWords: 'checkpoints',
});
