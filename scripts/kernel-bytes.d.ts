/** The WebAssembly that the build compiles from kernels/. */
export const kernelBytes: Uint8Array<ArrayBuffer>;
