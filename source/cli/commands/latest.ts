import {latestCommand} from '../../api/latest.js';
import {cliCommand} from '../command.js';

export default cliCommand({...latestCommand, lines: ({path}) => [path]});
