import {formatDuration, formatSize} from '../../core/text.js';
import type {Progress} from '../../engine/control.js';

export type Throughput = {fraction: number; rate?: number; secondsLeft?: number};

type Sample = Progress & {time: number};

const windowMilliseconds = 10_000;

/** Turns progress reports into a rate over the last seconds, and the time left at that rate. */
export function createThroughputMeter(): (progress: Progress, now?: number) => Throughput {
	let samples: Sample[] = [];
	return (progress, now = performance.now()) => {
		const {phase, done, total} = progress;
		const isRecent = (sample: Sample): boolean => now - sample.time < windowMilliseconds;
		samples = samples.filter(sample => isRecent(sample) && sample.phase === phase && sample.done <= done);
		samples.push({...progress, time: now});
		const fraction = total > 0 ? Math.min(1, done / total) : 0;
		const rate = (done - samples[0]!.done) / (now - samples[0]!.time) * 1000;
		const hasRate = rate > 0 && Number.isFinite(rate);
		return hasRate ? {fraction, rate, secondsLeft: Math.max(0, total - done) / rate} : {fraction};
	};
}

/** `62%  1.9 GiB/s  6 s left` */
export function formatThroughput({fraction, rate, secondsLeft = 0}: Throughput): string {
	const percent = `${Math.floor(fraction * 100)}%`;
	if (rate === undefined) {
		return percent;
	}

	return `${percent}  ${formatSize(Math.round(rate))}/s  ${formatDuration(secondsLeft)} left`;
}
