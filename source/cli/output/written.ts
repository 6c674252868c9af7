import type {WriteReport, Review} from '../../output/write.js';
import {peakRssKb} from '../../storage/host/memory.js';
import type {Conversion} from '../../models/conversions/conversion.js';
import {formatSize, plural} from '../../core/text.js';
import {columns} from './columns.js';
import {printResult, warn} from './print.js';

export type ReviewedConversion = {job: Conversion; review: Review; report: WriteReport};

type Outcome = {
	report: WriteReport;
	/** The warnings that came up during the write, such as an overflow. */
	later: string[];
	/** By default, the time and the memory of this process. */
	seconds?: number;
	peakRssKb?: number;
};

/** Prints the result of a command that writes a checkpoint. */
export function printWritten(outcome: Outcome, {json, dryRun = false}: {json?: boolean; dryRun?: boolean}): void {
	for (const warning of outcome.later) {
		warn(warning);
	}

	const {dst, summary, warnings, details, lines} = outcome.report;
	const seconds = Number((outcome.seconds ?? (performance.now() / 1000)).toFixed(3));
	const result = {
		dst,
		...summary,
		seconds,
		peak_rss_kb: outcome.peakRssKb ?? peakRssKb(),
		dry_run: dryRun,
		warnings: [...warnings, ...outcome.later],
		...details,
	};
	const tensors = summary.tensors > 0 ? `${plural(summary.tensors, 'tensor')}, ` : '';
	const amount = `${tensors}${formatSize(summary.bytes)} in ${plural(summary.files.length, 'file')}`;
	printResult(result, json, () => dryRun
		? [`Would write ${dst}: ${amount}`, ...describePlan(summary), ...lines]
		: [`Wrote ${dst}: ${amount}, in ${seconds.toFixed(1)} s`, ...lines]);
}

const filesShown = 20;

function describePlan({files, bytes, memory_needed, memory_available, disk_free}: WriteReport['summary']): string[] {
	const lines = columns(files.slice(0, filesShown).map(file => ['', file.name, formatSize(file.bytes)]), [2]);
	if (files.length > filesShown) {
		lines.push(`  and ${plural(files.length - filesShown, 'more file')}`);
	}

	const memory = `${formatSize(memory_needed)} of memory, of ${formatSize(memory_available)} available`;
	// A bucket has no limit.
	const disk = Number.isFinite(disk_free) ? `, and leaves ${formatSize(Math.max(0, disk_free - bytes))} of disk` : '';
	return [...lines, `It needs ${memory}${disk}.`];
}
