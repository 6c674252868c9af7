import {exportCommand} from '../../api/export.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({...exportCommand, isJsonInPipe: true, lines: writtenLines});
