import {reshardCommand} from '../../api/reshard.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({...reshardCommand, isJsonInPipe: true, lines: writtenLines});
