export {readPinRecords, recordsFolder} from '../../../output/pin-records.js';
