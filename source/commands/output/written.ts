import {formatSize, plural} from '../../text/format.js';
import {peakRssKb} from '../../host/memory.js';
import type {Conversion} from '../../operations/conversion.js';
import type {Report, Review} from '../../destination/write.js';
import {columns, printResult, warn} from './print.js';

export type ReviewedConversion = {job: Conversion; review: Review; report: Report};

/** `later` are the warnings that came of the data. The time and the memory are this process's unless they are given. */
type Outcome = {report: Report; later: string[]; seconds?: number; peakRssKb?: number};

export function printWritten({report, later, ...cost}: Outcome, {json, dryRun = false}: {json?: boolean; dryRun?: boolean}): void {
	for (const warning of later) {
		warn(warning);
	}

	const {dst, summary, warnings, details, lines} = report;
	const seconds = Number((cost.seconds ?? (performance.now() / 1000)).toFixed(3));
	const result = {
		dst, ...summary, seconds, peak_rss_kb: cost.peakRssKb ?? peakRssKb(), dry_run: dryRun, warnings: [...warnings, ...later], ...details,
	};
	const {tensors, bytes, files} = summary;
	const amount = `${tensors > 0 ? `${plural(tensors, 'tensor')}, ` : ''}${formatSize(bytes)} in ${plural(files.length, 'file')}`;
	printResult(result, json, () => [
		...(dryRun ? [`Would write ${dst}: ${amount}`, ...describePlan(summary)] : [`Wrote ${dst}: ${amount}, in ${seconds.toFixed(1)} s`]),
		...lines,
	]);
}

const filesShown = 20;

function describePlan({files, bytes, memory_needed, memory_available, disk_free}: Report['summary']): string[] {
	return [
		...columns(files.slice(0, filesShown).map(file => ['', file.name, formatSize(file.bytes)]), [2]),
		...(files.length > filesShown ? [`  and ${plural(files.length - filesShown, 'more file')}`] : []),
		`It needs ${formatSize(memory_needed)} of memory, of ${formatSize(memory_available)} available, and leaves ${formatSize(Math.max(0, disk_free - bytes))} of disk.`,
	];
}
