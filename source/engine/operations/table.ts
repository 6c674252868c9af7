// Every operation, under the name that its nodes carry. A file has the function that builds a node, and its
// `Operation`. The builders of `cast` and `zeros` are in core/expression.ts, since views and plans need them.
export {default as addLowRank} from './add-low-rank.js';
export {default as addOne} from './add-one.js';
export {default as cast} from './cast.js';
export {default as dequantise} from './dequantise.js';
export {fp8Codes, fp8Scales} from './fp8.js';
export {default as ggmlQuantise} from './ggml-quantise.js';
export {default as interpolate} from './merge/interpolate.js';
export {default as setNorms} from './set-norms.js';
export {default as taskVectors} from './merge/task-vectors.js';
export {default as weightedSum} from './weighted-sum.js';
export {default as zeros} from './zeros.js';
