import {DamageError} from '../../checkpoint/errors.js';
import {newestKnownGood} from '../../runs/newest-good.js';
import type {Save} from '../../runs/save.js';
import {problemsOf} from '../../runs/status.js';
import {whileReading} from '../../state/leases.js';
import {storedVerdict} from '../../state/verdicts.js';
import {warn} from '../output/print.js';

/** Does work that reads checkpoints. Prune spares them meanwhile, and news of damage says which one is good instead. */
export async function withInputs<Result>(sources: string[], work: () => Promise<Result>): Promise<Result> {
	try {
		return await whileReading(sources, work);
	} catch (error) {
		const good = error instanceof DamageError && sources.length === 1 ? await newestKnownGood(sources[0]!).catch(() => undefined) : undefined;
		if (good && error instanceof DamageError) {
			error.message += `\nThe newest good checkpoint is ${good.name}.`;
		}

		throw error;
	}
}

/** For a writer that copies values without looking at them. */
export async function knownNanWarnings(sources: string[]): Promise<string[]> {
	const verdicts = await Promise.all(sources.map(async source => storedVerdict(source).catch(() => undefined)));
	return verdicts.flatMap(verdict => verdict?.status === 'non-finite' ? [`An earlier verification found a NaN, which is copied as it is: ${verdict.problems[0]?.message}`] : []);
}

export function warnOfSkipped(save: Save): void {
	warn(`Passed over ${save.name}: ${problemsOf(save)[0] ?? 'it holds no complete checkpoint.'}`);
}
