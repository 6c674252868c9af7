export {configAndTokenizerOf as modelFilesOf} from '../model/files.js';
