// What the commands that read checkpoints say about them, from the run around them and from stored verdicts.
import {DamageError} from '../../core/errors.js';
import {whileReading} from '../../runs/leases.js';

/** Does work that reads checkpoints. Prune spares them meanwhile, and a report of damage names a good one instead. */
export async function withInputs<Result>(sources: string[], work: () => Promise<Result>): Promise<Result> {
	try {
		return await whileReading(sources, work);
	} catch (error) {
		if (error instanceof DamageError && sources.length === 1) {
			const {newestKnownGood} = await import('../../runs/neighbours.js');
			const good = await newestKnownGood(sources[0]!).catch(() => undefined);
			error.message += good ? `\nThe newest good checkpoint is ${good.name}.` : '';
		}

		throw error;
	}
}
