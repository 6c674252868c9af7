import {toSafetensorsCommand} from '../../api/to-safetensors.js';
import {cliCommand} from '../command.js';
import {writtenLines} from '../written.js';

export default cliCommand({...toSafetensorsCommand, lines: writtenLines});
