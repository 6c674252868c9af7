// AssemblyScript. Every pointer is into the worker's one memory, and every buffer has room past its end,
// so a loop may run on to a whole vector. The reductions expect zeros there.
export * from './add-low-rank';
export * from './copy';
export * from './dequantise';
export * from './double';
export * from './fingerprint';
export * from './fp8';
export {quantiseQ4_0, quantiseQ5_0, quantiseQ5_1, quantiseQ8_0} from './ggml-blocks';
export * from './ggml-k-quants';
export * from './lookup';
export * from './merge';
export * from './scan';
export * from './set-norms';
export * from './single';
export * from './thresholds';
export * from './transpose';
