// Merges of a LoRA on all linear layers, and the speed of the kernel by itself.
import {atMost, fasterThan, memoryWithin, timeWithin} from './targets.js';
import {copyOf, exportOf, input, peer} from './workshop.js';

function mergeRow(size, rank, targets) {
	const [adapter, base] = [input('lora', size, rank), input('hf', size, 0)];
	// MKL fuses each multiplication with its addition, so a few values round the other way.
	const checked = {reads: [adapter, base], expect: 'reference', close: true};
	return {
		title: `Merge a float32 LoRA of rank ${rank} into a bf16 base`,
		contenders: {
			peft: peer('peft_merge', [adapter, base], {isReference: true}),
			ckptop: exportOf(adapter, checked, '--merge-lora', '--base', base),
			cp: copyOf(base),
		},
		targets: [...targets, memoryWithin(128)],
	};
}

const ranks = [16, 64, 256];

/** GFLOP/s on one core for each rank, at best, over a window of bf16 weights. Each multiply-add counts as two. */
async function kernelSpeeds() {
	const {dtypeCodeOf, kernels} = await import('#source/engine/worker/kernels.js');
	const {singlesAt, withBuffer} = await import('#source/engine/worker/memory.js');
	const dtypes = [dtypeCodeOf('BF16'), dtypeCodeOf('F32')];
	const [rows, columns] = [256, 2048];
	const withValues = (count, use) => withBuffer(count * 4, pointer => {
		singlesAt(pointer, count).fill(0.01);
		return use(pointer);
	});
	const speedAt = rank => withValues(rows * columns / 2, weights => withValues(rank * (rows + columns), up => {
		const panels = up + (rows * rank * 4);
		const milliseconds = Array.from({length: 30}, () => {
			const start = performance.now();
			kernels().addLowRank(...dtypes, weights, columns * 2, rows, columns, up, panels, rank, 2);
			return performance.now() - start;
		});
		return 2 * rank * rows * columns / Math.min(...milliseconds) / 1e6;
	}));
	return Object.fromEntries(ranks.map(rank => [rank, speedAt(rank)]));
}

// Below this, the arithmetic of rank 16 would take longer on two cores than writing the result.
const leastGigaflops = 10;

export const loraRows = {
	'lora-16': size => mergeRow(size, 16, [timeWithin(1.5, 'ckptop', 'cp'), fasterThan(3, 'peft')]),
	'lora-64': size => mergeRow(size, 64, [fasterThan(1, 'peft')]),
	'lora-kernel': () => ({
		title: 'The low-rank kernel on one core, rounding to bf16 included',
		measure: kernelSpeeds,
		targets: ranks.map(rank => ({
			...atMost(`rank ${rank}`, leastGigaflops, speeds => speeds[rank], 'GFLOP/s'),
			relation: '≥',
		})),
	}),
};
