import process from 'node:process';
import type {Control} from '../../engine/control.js';
import type {Conversion} from '../../operations/conversion.js';
import {type WriteRequest, reviewConversion, writeConversion} from '../../destination/write.js';
import {withControl} from './control.js';
import type {WriteFlags} from '../flags/common.js';
import {warn} from '../output/print.js';
import {knownNanWarnings, withInputs} from './inputs.js';
import {type SplitFlags, isSplit} from '../flags/parts.js';
import {type ReviewedConversion, printWritten} from '../output/written.js';

export type Writer = {
	/** The command's name, for progress. */
	phase: string;
	sources: string[];
	destination: string;
	prepare: (control: Control) => Conversion | Promise<Conversion>;
	/** Whether it prints JSON whenever stdout is not a terminal. */
	isJsonInPipe?: boolean;
	/** Called once the job has passed the guards. */
	announce?: (job: Conversion) => void;
	/** Lines for people that follow the summary. */
	describe?: (job: Conversion) => string[];
};

/** What every writing command does: plan, guard, then write or say what would be written. */
export async function runWriter(writer: Writer, flags: WriteFlags & SplitFlags): Promise<void> {
	const {phase, sources} = writer;
	const isJson = flags.json === true || (writer.isJsonInPipe === true && !process.stdout.isTTY);
	if (isSplit(flags)) {
		const {writeInParts} = await import('./parts.js');
		return withInputs(sources, async () => writeInParts(writer, async (control, heldBytes) => planWriter(writer, {...flags, heldBytes}, control), {...flags, json: isJson}));
	}

	const written = await withControl(flags, async control => withInputs(sources, async () => {
		const {job, review, report} = await planWriter(writer, flags, control);
		return {report, later: flags.dryRun ? [] : await writeConversion(job, review, {phase, overwrite: flags.overwrite}, control)};
	}));
	printWritten(written, {...flags, json: isJson});
}

async function planWriter(writer: Writer, flags: WriteFlags & Pick<WriteRequest, 'heldBytes'>, control: Control): Promise<ReviewedConversion> {
	const {phase, sources, destination} = writer;
	const job = await writer.prepare(control);
	const review = reviewConversion(job, {...flags, sources, destination});
	review.warnings.push(...(phase === 'average' ? [] : await knownNanWarnings(sources)));
	writer.announce?.(job);
	for (const warning of review.warnings) {
		warn(warning);
	}

	const report = {
		dst: destination, summary: review.summary, warnings: review.warnings, details: job.details, lines: writer.describe?.(job) ?? [],
	};
	return {job, review, report};
}
