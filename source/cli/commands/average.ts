import {averageCommand} from '../../api/average.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({
	...averageCommand,
	lines: writtenLines,
	explainExcess: words => `Name the inputs as --checkpoints ${words.join(' ')}, or take them from a run with --run.`,
});
