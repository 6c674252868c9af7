// What every command that writes a checkpoint does: plan, guard, then write or say what would be written.
import type {Control} from '../../engine/control.js';
import type {Conversion} from '../../models/conversions/conversion.js';
import {type QuantisationError, withQuantisationError} from '../../output/quantisation-error.js';
import type {Review, ReviewRequest, WriteReport, WriteSummary} from '../../output/write.js';
import {peakRssKb} from '../../storage/host/memory.js';
import type {Context, Launched, Resolved} from '../define/command.js';
import {withInputs} from './inputs.js';
import type {writeOptions} from './options.js';
import {type SplitOptions, isSplit} from './split-options.js';

export type WriteOptions = Resolved<typeof writeOptions> & SplitOptions;

export type WriteJob<Prepared extends Conversion = Conversion> = {
	/** The command's name, for progress. */
	phase: string;
	sources: string[];
	destination: string;
	prepare: (control: Control) => Prepared | Promise<Prepared>;
};

export type WriteResult = Omit<WriteSummary, 'disk_free'> & {
	dst: string;
	/** Null for a bucket, which has no limit. */
	disk_free: number | null;
	/** For a job in parts, this includes the time in the queue, and `peak_rss_kb` is that of the largest part. */
	seconds: number;
	peak_rss_kb: number;
	dry_run: boolean;
	warnings: string[];
	/** How the tensors were mapped and how the result is loaded, for people. */
	remarks: string[];
	/** Set once weights have been quantised. A dry run does not measure it. */
	quantisation_error?: QuantisationError;
	/** Set if it went on from an interrupted run: the bytes of output that were not written again. */
	kept_bytes?: number;
	/** Each part's share, if the work is split. */
	parts?: Launched['parts'];
};

export type ReviewedConversion = {conversion: Conversion; review: Review; report: WriteReport};

export async function write<Prepared extends Conversion>(
	job: WriteJob<Prepared>,
	options: WriteOptions,
	context: Context,
): Promise<WriteResult & Prepared['details']> {
	const control = context.control();
	const {dryRun, overwrite} = options;
	const {writeConversion} = await import('../../output/write.js');
	const unfinished = await import('../../runs/unfinished.js');
	return withInputs(job.sources, async () => {
		const {conversion, review, report} = await planWrite(job, options, context);
		if (dryRun) {
			return writeResult({report, later: [], dryRun, keptBytes: review.kept?.bytes}, context);
		}

		const {phase, sources} = job;
		const {destination} = review;
		let noted = Promise.resolve();
		const onKeep = async (home: string): Promise<void> => {
			noted = unfinished.noteUnfinished({home, destination, sources});
			await noted;
		};

		const request = {phase, sources, overwrite, onKeep, onNote: context.note};
		const writing = writeConversion(conversion, review, request, control);
		await Promise.allSettled([writing]);
		await noted;
		const {warnings, findings, keptBytes} = await writing;
		await unfinished.forgetUnfinished(destination);
		await unfinished.expireKeptWork().catch(() => undefined);
		return writeResult({report: withQuantisationError(report, findings), later: warnings, keptBytes}, context);
	});
}

export async function planWrite(
	{sources, destination, prepare}: WriteJob,
	options: WriteOptions & Pick<ReviewRequest, 'heldBytes'>,
	context: Context,
): Promise<ReviewedConversion> {
	const {reviewConversion} = await import('../../output/write.js');
	const {homesOfKeptWork: otherHomes, unfinishedDirectory} = await import('../../runs/unfinished.js');
	const {checkFinalModel} = await import('../../runs/final-model.js');
	const outdated = await Promise.all(sources.map(async source =>
		checkFinalModel(source, options, context.control())));
	const prepared = await prepare(context.control());
	const conversion = {...prepared, warnings: [...outdated.flat(), ...prepared.warnings]};
	const keeping = {otherHomes, recordsHome: unfinishedDirectory(), canContinue: !isSplit(options)};
	const review = await reviewConversion(conversion, {...options, ...keeping, sources, destination});
	const {summary, warnings, notes} = review;
	for (const note of notes) {
		context.note(note);
	}

	context.warn(...warnings);
	const {details, lines = []} = conversion;
	return {conversion, review, report: {dst: destination, summary, warnings, details, lines}};
}

type Written = {
	report: WriteReport;
	/** The warnings that came up during the write, such as an overflow. */
	later: string[];
	dryRun?: boolean;
	keptBytes?: number;
	/** By default, the time of this call and the memory of this process. */
	seconds?: number;
	peakRssKb?: number;
};

export function writeResult(written: Written, context: Context): WriteResult {
	const {report, later, dryRun = false, keptBytes = 0, ...usage} = written;
	const {dst, summary, warnings, details, lines} = report;
	context.warn(...later);
	return {
		dst,
		...summary,
		disk_free: Number.isFinite(summary.disk_free) ? summary.disk_free : null,
		seconds: Number((usage.seconds ?? ((Date.now() - context.startedAt) / 1000)).toFixed(3)),
		peak_rss_kb: usage.peakRssKb ?? peakRssKb(),
		dry_run: dryRun,
		warnings: [...warnings, ...later],
		remarks: lines,
		...keptBytes > 0 && {kept_bytes: keptBytes},
		...details,
	};
}
