import {consolidateCommand} from '../../api/consolidate.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({...consolidateCommand, lines: writtenLines});
