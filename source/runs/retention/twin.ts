// Some trainers keep a second model in a run of its own, as OpenRLHF does its critic. The save of the same name there
// is the twin of one here. Neither resumes without the other, so they are pinned, restored and pruned together.
import {trainers} from '../../saves/table.js';
import {basename, dirname, join} from '../../storage/location.js';
import {keptDirectory} from '../root.js';

/** By the run's name alone. It need not exist. */
export const twinRunOf = (run: string): string | undefined =>
	trainers.map(trainer => trainer.twinRunOf?.(run)).find(twin => twin !== undefined);

/** Where the twins of the pins in `kept` go. */
export function twinKeptDirectory(run: string, kept = keptDirectory(run)): string {
	const name = basename(twinRunOf(run)!);
	const isDefault = basename(kept) === basename(keptDirectory(run));
	return isDefault ? keptDirectory(join(dirname(kept), name)) : join(kept, name);
}
