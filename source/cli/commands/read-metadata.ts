export {readMetadataCommand as default} from '../../api/read-metadata.js';
