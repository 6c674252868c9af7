import process from 'node:process';
import {formatSize, plural} from '../../checkpoint/text.js';
import type {Control} from '../../engine/control.js';
import {peakRssKb} from '../../host/memory.js';
import type {Job} from '../../operations/job.js';
import {type Review, reviewJob, writeJob} from '../../requests/write.js';
import {withControl} from './control.js';
import type {WriteFlags} from './flags.js';
import {columns, printResult, warn} from './output.js';
import {knownNanWarnings, withInputs} from './run-inputs.js';

export type Writer = {
	/** The command's name, for progress. */
	phase: string;
	sources: string[];
	destination: string;
	prepare: (control: Control) => Job | Promise<Job>;
	/** Whether it prints JSON whenever stdout is not a terminal. */
	isJsonInPipe?: boolean;
	/** Called once the job has passed the guards. */
	announce?: (job: Job) => void;
	/** Lines for people that follow the summary. */
	describe?: (job: Job) => string[];
};

/** What every writing command does: plan, guard, then write or say what would be written. */
export async function runWriter(writer: Writer, flags: WriteFlags): Promise<void> {
	const {phase, sources, destination, describe = () => []} = writer;
	const isJson = flags.json === true || (writer.isJsonInPipe === true && !process.stdout.isTTY);
	const {job, review, later} = await withControl(flags, async control => withInputs(sources, async () => {
		const job = await writer.prepare(control);
		const review = reviewJob(job, {...flags, sources, destination});
		review.warnings.push(...(phase === 'average' ? [] : await knownNanWarnings(sources)));
		writer.announce?.(job);
		for (const warning of review.warnings) {
			warn(warning);
		}

		return {job, review, later: flags.dryRun ? [] : await writeJob(job, review, {phase, overwrite: flags.overwrite}, control)};
	}));

	for (const warning of later) {
		warn(warning);
	}

	const seconds = Number((performance.now() / 1000).toFixed(3));
	const result = {
		dst: destination, ...review.summary, seconds, peak_rss_kb: peakRssKb(), dry_run: flags.dryRun ?? false, warnings: [...review.warnings, ...later], ...job.details,
	};
	const {tensors, bytes, files} = review.summary;
	const amount = `${tensors > 0 ? `${plural(tensors, 'tensor')}, ` : ''}${formatSize(bytes)} in ${plural(files.length, 'file')}`;
	printResult(result, isJson, () => [
		...(flags.dryRun ? [`Would write ${destination}: ${amount}`, ...describePlan(review)] : [`Wrote ${destination}: ${amount}, in ${seconds.toFixed(1)} s`]),
		...describe(job),
	]);
}

const filesShown = 20;

function describePlan({summary: {files, bytes, memory_needed, memory_available, disk_free}}: Review): string[] {
	return [
		...columns(files.slice(0, filesShown).map(file => ['', file.name, formatSize(file.bytes)]), [2]),
		...(files.length > filesShown ? [`  and ${plural(files.length - filesShown, 'more file')}`] : []),
		`It needs ${formatSize(memory_needed)} of memory, of ${formatSize(memory_available)} available, and leaves ${formatSize(Math.max(0, disk_free - bytes))} of disk.`,
	];
}
