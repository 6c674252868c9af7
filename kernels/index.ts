// AssemblyScript. Every pointer is into the worker's one memory, and every buffer has room past its end,
// so a loop may run on to a whole vector. The reductions expect zeros there.
export {widen, accumulate, narrow} from './single';
export {promote, demote, accumulateScaled, difference} from './double';
export {peak, squares, countBytes} from './scan';
export {copyGrid} from './copy';
export {transpose} from './transpose';
export {packPanels, addLowRank} from './low-rank';
export {fingerprint} from './fingerprint';
export {sumLineSquares, scaleLines} from './lines';
