// Starts threads. V8 ends the whole process if one cannot reserve its address space, so `ulimit -v` is heeded first.
import process from 'node:process';
import {Worker} from 'node:worker_threads';
import {environment} from '../../core/environment.js';
import {FileError} from '../../core/errors.js';
import {formatSize} from '../../core/text.js';
import {readCounter, readSystemFile} from './system-file.js';

const gibibyte = 2 ** 30;
const bytesPerThread = gibibyte / 4;

/** Node lays guard pages around each WebAssembly memory, in place of bounds checks, unless it is given this flag. */
const noGuardsFlag = '--disable-wasm-trap-handler';
const bytesPerWasmMemory = {guarded: 10 * gibibyte, unguarded: gibibyte};

export function startThread(entryPoint: string, workerData?: unknown): Worker {
	countWithinLimit({wanted: 1, started: 0}, bytesPerThread, 'Raise the limit.');
	// A thread makes only short-lived garbage, and V8 would let that grow to 48 MiB.
	const resourceLimits = {maxYoungGenerationSizeMb: 3, codeRangeSizeMb: 64};
	// Without `execArgv`, a thread would inherit the flags of a program that uses the library.
	return new Worker(new URL(entryPoint), {workerData, resourceLimits, env: environment(), execArgv: []});
}

/** How many of `wanted` threads with a WebAssembly memory can run, with those `started`. It throws if none can. */
export function wasmThreadsThatFit(wanted: number, started: number): number {
	const flags = [...process.execArgv, ...process.env['NODE_OPTIONS']?.split(/\s+/) ?? []];
	const advice = 'It uses little of that. '
		+ `Set NODE_OPTIONS=${noGuardsFlag}, with which it reserves an eighth as much, or raise the limit.`;
	return flags.includes(noGuardsFlag)
		? countWithinLimit({wanted, started}, bytesPerThread + bytesPerWasmMemory.unguarded, 'Raise the limit.')
		: countWithinLimit({wanted, started}, bytesPerThread + bytesPerWasmMemory.guarded, advice);
}

type Counts = {wanted: number; started: number};

function countWithinLimit({wanted, started}: Counts, bytesEach: number, advice: string): number {
	const limit = readCounter(readSystemFile('/proc/self/limits'), 'Max address space');
	if (limit === undefined) {
		return wanted;
	}

	const free = Math.max(0, limit - ((readCounter(readSystemFile('/proc/self/status'), 'VmSize') ?? 0) * 1024));
	if (started === 0 && free < bytesEach) {
		const message = `\`ulimit -v\` limits the address space to ${formatSize(limit)}, of which ${formatSize(free)} `
			+ `is left, and a thread has to reserve ${formatSize(bytesEach)}. ${advice}`;
		throw new FileError('address-space-limited', message, {limit, needed: bytesEach, available: free});
	}

	return Math.min(wanted, started + Math.floor(free / bytesEach));
}
