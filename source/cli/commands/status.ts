import {statusCommand} from '../../api/status.js';
import {cliCommand} from '../command.js';

// In a status bar, tmux would take a # in a name for the start of a style.
export default cliCommand({...statusCommand, lines: ({summary}) => [summary.replaceAll('#', '?')]});
