// A worker's WebAssembly memory, which holds all the tensor data that it ever has. It is used as a stack.

/** A copy or a scan moves this much at a time. */
export const windowBytes = 2 ** 20;

/** Arithmetic works on this many values at a time, so that its buffers stay in the processor's cache. */
export const windowElements = windowBytes / 8;

const pageBytes = 2 ** 16;

/** A kernel may read and write this far past the end of its data, to finish a block of vectors. */
const overrunBytes = 128;

let memory: WebAssembly.Memory | undefined;
let heap = new ArrayBuffer(0);
let top = pageBytes;

/** It is made on first use, since it reserves gigabytes of address space that only a worker needs. */
export function workerMemory(): WebAssembly.Memory {
	memory ??= new WebAssembly.Memory({initial: 256, maximum: (2 ** 30) / pageBytes});
	return memory;
}

/** Lends `use` a buffer of `bytes`, as a pointer. Typed arrays made before the call may be detached by it. */
export function withBuffer<Result>(bytes: number, use: (pointer: number) => Result): Result {
	const pointer = top;
	top += (Math.ceil(bytes / overrunBytes) + 1) * overrunBytes;
	try {
		if (top > heap.byteLength) {
			workerMemory().grow(Math.ceil(Math.max(0, top - workerMemory().buffer.byteLength) / pageBytes));
			heap = workerMemory().buffer;
		}

		return use(pointer);
	} finally {
		top = pointer;
	}
}

/** Runs kernels on data that ends at `end`, in the middle of a buffer, and undoes what they write past it. */
export function withoutOverrun(end: number, run: () => void): void {
	const saved = new Uint8Array(bytesAt(end, overrunBytes));
	run();
	bytesAt(end, overrunBytes).set(saved);
}

/** A reduction reads past the end of its data, so zeros must follow. */
export function zeroAfter(pointer: number, length: number): void {
	bytesAt(pointer + length, overrunBytes).fill(0);
}

export function bytesAt(pointer: number, length: number): Uint8Array<ArrayBuffer> {
	return new Uint8Array(heap, pointer, length);
}

export const singlesAt = (pointer: number, count: number): Float32Array => new Float32Array(heap, pointer, count);
export const doublesAt = (pointer: number, count: number): Float64Array => new Float64Array(heap, pointer, count);
