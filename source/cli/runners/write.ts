import process from 'node:process';
import {type ReviewRequest, reviewConversion, writeConversion} from '../../output/write.js';
import type {Control} from '../../engine/control.js';
import type {Conversion} from '../../models/conversions/conversion.js';
import type {WriteFlags} from '../flags/common.js';
import {type SplitFlags, isSplit} from '../flags/parts.js';
import {warn} from '../output/print.js';
import {type ReviewedConversion, printWritten} from '../output/written.js';
import {withControl} from './control.js';
import {knownNanWarnings, withInputs} from './inputs.js';

export type Writer = {
	/** The command's name, for progress. */
	phase: string;
	sources: string[];
	destination: string;
	prepare: (control: Control) => Conversion | Promise<Conversion>;
	/** Whether it prints JSON whenever stdout is not a terminal. */
	isJsonInPipe?: boolean;
	/** Called once the conversion has passed the guards. */
	announce?: (conversion: Conversion) => void;
	/** Lines for people that follow the summary. */
	describe?: (conversion: Conversion) => string[];
};

/** What every writing command does: plan, guard, then write or say what would be written. */
export async function runWriter(writer: Writer, flags: WriteFlags & SplitFlags): Promise<void> {
	const {phase, sources} = writer;
	const json = flags.json === true || (writer.isJsonInPipe === true && !process.stdout.isTTY);
	if (isSplit(flags)) {
		const {writeInParts} = await import('./parts.js');
		const plan = async (control: Control, heldBytes: ReviewRequest['heldBytes']): Promise<ReviewedConversion> =>
			planWriter(writer, {...flags, heldBytes}, control);
		return withInputs(sources, async () => writeInParts(writer, plan, {...flags, json}));
	}

	const outcome = await withControl(flags, async control => withInputs(sources, async () => {
		const {job, review, report} = await planWriter(writer, flags, control);
		const {dryRun, overwrite} = flags;
		const later = dryRun ? [] : await writeConversion(job, review, {phase, overwrite}, control);
		return {report, later};
	}));
	printWritten(outcome, {...flags, json});
}

async function planWriter(
	writer: Writer,
	flags: WriteFlags & Pick<ReviewRequest, 'heldBytes'>,
	control: Control,
): Promise<ReviewedConversion> {
	const {phase, sources, destination} = writer;
	const job = await writer.prepare(control);
	const review = reviewConversion(job, {...flags, sources, destination});
	// An average refuses a NaN when it meets one. The other commands copy it.
	if (phase !== 'average') {
		review.warnings.push(...await knownNanWarnings(sources));
	}

	writer.announce?.(job);
	for (const warning of review.warnings) {
		warn(warning);
	}

	const lines = [...job.lines ?? [], ...writer.describe?.(job) ?? []];
	const report = {dst: destination, summary: review.summary, warnings: review.warnings, details: job.details, lines};
	return {job, review, report};
}
