// What the commands that read checkpoints say about them, from the run around them and from stored verdicts.
import {DamageError, UserError} from '../../core/errors.js';
import type {Row} from '../../runs/rows.js';
import {whyPassedOver} from '../../runs/wording.js';
import {whileReading} from '../../runs/leases.js';
import {plural} from '../../core/text.js';
import type {Context} from '../define/command.js';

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

/** For a writer that copies values without looking at them. */
export async function knownNanWarnings(sources: string[]): Promise<string[]> {
	const {storedVerdict} = await import('../../runs/ledger/verdicts.js');
	const verdicts = await Promise.all(sources.map(async source => storedVerdict(source).catch(() => undefined)));
	return verdicts.filter(verdict => verdict?.status === 'non-finite').map(verdict =>
		`An earlier verification found a NaN, which is copied as it is: ${verdict?.problems[0]?.message}`);
}

export function warnOfSkipped({warn}: Context): (row: Row) => void {
	return row => {
		warn(`Passed over ${row.save.name}: ${whyPassedOver(row)}`);
	};
}

/** For a directory with no checkpoints of its own. It points to `ckptop runs` if there are runs further down. */
export async function noSavesError(directory: string, root: string): Promise<UserError> {
	const {findRuns} = await import('../../runs/sweep.js');
	const {paths} = await findRuns(directory);
	const runs = paths.filter(path => path !== directory);
	const advice = '`ckptop runs` lists them.';
	const message = runs.length === 0
		? `${root} holds no checkpoints.`
		: `${root} holds no checkpoints itself, but ${plural(runs.length, 'run')}, such as ${runs[0]}. ${advice}`;
	return new UserError('no-checkpoints', message, {path: root, runs});
}
