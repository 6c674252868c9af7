import process from 'node:process';
import type {Progress} from '../../engine/control.js';
import {createThroughputMeter, formatThroughput} from '../../jobs/throughput.js';

const barWidth = 24;

/** A bar on a terminal's stderr; in a log, a line every ten seconds. Quick work shows neither. */
export function createProgressBar(): {show: (progress: Progress) => void; clear: () => void} {
	const {stderr} = process;
	const measure = createThroughputMeter();
	const interval = stderr.isTTY ? 200 : 10_000;
	let shownAt = performance.now();
	let isDrawn = false;

	return {
		show(progress) {
			const pace = measure(progress);
			if (performance.now() - shownAt < interval) {
				return;
			}

			shownAt = performance.now();
			const filled = Math.floor(pace.fraction * barWidth);
			const line = `${progress.phase}  [${'#'.repeat(filled).padEnd(barWidth, '-')}]  ${formatThroughput(pace)}`;
			isDrawn = stderr.isTTY;
			stderr.write(isDrawn ? `\r${line.slice(0, (stderr.columns || 80) - 1)}\u001B[K` : `${line}\n`);
		},
		clear() {
			if (isDrawn) {
				stderr.write('\r\u001B[K');
				isDrawn = false;
			}
		},
	};
}
