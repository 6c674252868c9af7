// These names go once their callers have moved to location.ts and files.ts.
export {isWithin} from './location.js';
export {nearestExisting, realPath as realPathOf} from './files.js';
