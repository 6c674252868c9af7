import {resumeCommand} from '../../api/resume.js';
import {cliCommand} from '../command.js';
import {resumeLines} from '../resume-lines.js';

export default cliCommand({
	...resumeCommand,
	lines: result => resumeLines(result, result.src),
	exitStatus: ({ready}) => ready ? 0 : 1,
});
