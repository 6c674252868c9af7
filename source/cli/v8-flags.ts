// Tunes V8 for a process that shares its host with a trainer. The library leaves these to the program that calls it.
import process from 'node:process';
import v8 from 'node:v8';

let isHeapSmall = false;

/**
By default V8 lets 32 MiB of short-lived garbage pile up, and the heap grow to several times what is in use.
`growthPercent` is how far it may grow between two full collections.
*/
export function keepHeapSmall(growthPercent = 20): void {
	const setFlags = (): void => {
		v8.setFlagsFromString(`--semi-space-growth-factor=1 --heap-growing-percent=${growthPercent}`);
	};

	if (!isHeapSmall) {
		isHeapSmall = true;
		setFlags();
		// V8 puts the growth factor back to 2 whenever it sets up a thread's heap.
		process.on('worker', worker => {
			worker.once('online', setFlags);
		});
	}
}

/** Tensor data never passes through JavaScript, so optimising all warm code costs more than it saves. */
export const lateOptimisingFlags = process.versions.node.startsWith('20.')
	? ['--interrupt-budget=5000000']
	: ['--no-maglev', '--invocation-count-for-turbofan=200000'];

export function optimiseLate(): void {
	v8.setFlagsFromString(lateOptimisingFlags.join(' '));
}
