import type {Progress} from '../engine/control.js';
import {createThroughputMeter, formatThroughput} from '../watch/jobs/throughput.js';
import type {Stream} from './command.js';

const barWidth = 24;

/** Draws a bar on stderr if that is a terminal, and otherwise logs a line every ten seconds. */
export function createProgressBar(stderr: Stream): {show: (progress: Progress) => void; clear: () => void} {
	const measure = createThroughputMeter();
	const interval = stderr.isTTY ? 200 : 10_000;
	let shownAt = performance.now();
	let isDrawn = false;

	return {
		show(progress) {
			const throughput = measure(progress);
			if (performance.now() - shownAt < interval) {
				return;
			}

			shownAt = performance.now();
			const filled = Math.floor(throughput.fraction * barWidth);
			const bar = '#'.repeat(filled).padEnd(barWidth, '-');
			const line = `${progress.phase}  [${bar}]  ${formatThroughput(throughput)}`;
			isDrawn = stderr.isTTY === true;
			stderr.write(isDrawn ? `\r${line.slice(0, (Number(stderr.columns) || 80) - 1)}\u001B[K` : `${line}\n`);
		},
		clear() {
			if (isDrawn) {
				stderr.write('\r\u001B[K');
				isDrawn = false;
			}
		},
	};
}
