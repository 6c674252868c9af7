import type {Conversion} from '../../models/conversions/conversion.js';
import type {Context, Launched} from '../define/command.js';
import {withInputs} from './inputs.js';
import {isSplit} from './split-options.js';
import {
	type WriteJob, type WriteOptions, type WriteResult, write,
} from './write.js';

/** For the commands that take `splitOptions`. */
export async function writeOrSplit<Prepared extends Conversion>(
	job: WriteJob<Prepared>,
	options: WriteOptions,
	context: Context,
): Promise<(WriteResult & Prepared['details']) | Launched> {
	if (!isSplit(options)) {
		return write(job, options, context);
	}

	const {writeInParts} = await import('./parts.js');
	return withInputs(job.sources, async () => writeInParts(job, options, context));
}
