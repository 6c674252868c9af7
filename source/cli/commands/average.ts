import {averageCommand} from '../../api/average.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({
	...averageCommand,
	lines: writtenLines,
	optionOfWords: 'checkpoints',
});
