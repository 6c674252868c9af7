import {UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import type {Run} from '../../read-run.js';
import {type Save, hasChanged} from '../../save.js';
import {whileReading} from '../../leases.js';
import {forgetCheckpoint} from '../../ledger/records.js';
import {refresh} from '../../../storage/files.js';
import {removeEntries} from '../remove.js';
import {contentsOf} from './contents.js';
import {type Decision, type PlanOptions, planPrune, whyKeptForContents} from './plan.js';
import {Protections} from './protection.js';
import {chooseSeries, requireSeries} from './series.js';

export type PruneOptions = PlanOptions & {series?: string; yes?: boolean};

export type Pruned = {decisions: Decision[]; series: string | undefined; warnings: string[]};

/** Plans what to delete and, with `yes`, deletes it. */
export async function prune(run: Run, options: PruneOptions, control: Control): Promise<Pruned> {
	requirePrunable(run, options);
	// Naming a save to delete also says which series is meant.
	const named = options.only && chooseSeries(run, options.series ?? options.only[0]);
	const series = named?.pattern === undefined ? chooseSeries(run, options.series) : named;
	if (options.series !== undefined) {
		requireSeries(series, options.series);
	}

	const protections = new Protections(run.root);
	const {decisions, resumePoints} = await planPrune({run, series, protections}, options, control);
	const toDelete = options.yes ? decisions.filter(({keptBecause}) => keptBecause === undefined) : [];
	// The lease keeps a second ckptop from deleting what this one counts on.
	await whileReading(resumePoints.map(({path}) => path), async () => {
		for (const decision of toDelete) {
			control.signal?.throwIfAborted();
			// eslint-disable-next-line no-await-in-loop -- Each is checked against the run as the last one left it.
			decision.keptBecause = await deleteIfStillSafe(decision.save, {protections, resumePoints}, options);
		}
	});

	const warnings = [run.orderNote, ...protections.warnings].filter(warning => warning !== undefined);
	return {decisions, series: series.pattern, warnings};
}

function requirePrunable({root, rows}: Run, {only = []}: PruneOptions): void {
	if (rows.some(({save}) => save.kind === 'manifest')) {
		const message = `${root} is a forge repository. Its versions share their shards, so nothing in it is deleted.`;
		throw new UserError('forge-repository', message, {path: root});
	}

	const unknown = only.find(name => !rows.some(({save}) => save.name === name));
	if (unknown !== undefined) {
		throw new UserError('not-found', `${root} has no checkpoint named ${unknown}.`, {path: root, name: unknown});
	}
}

/** Returns the reason if the save is kept after all. Planning may have taken minutes, with the trainer at work. */
async function deleteIfStillSafe(
	save: Save,
	{protections, resumePoints}: {protections: Protections; resumePoints: Save[]},
	options: PruneOptions,
): Promise<string | undefined> {
	refresh(save.path, ...resumePoints.map(({path}) => path));
	const protectionOf = await protections.look();
	const contents = contentsOf(save);
	const reason = protectionOf(save) ?? whyKeptForContents(contents, options) ?? await whatChanged(save, resumePoints);
	if (reason === undefined) {
		// It is deleted where it lies. Renaming it first would put a name in the run that upsets some trainers.
		await removeEntries(contents.own);
		await Promise.all([save.path, ...save.metadata?.sources ?? []].map(async source => forgetCheckpoint(source)));
	}

	return reason;
}

async function whatChanged(save: Save, resumePoints: Save[]): Promise<string | undefined> {
	const saves = [save, ...resumePoints];
	const changes = await Promise.all(saves.map(async each => hasChanged(each)));
	const changed = saves.find((_, index) => changes[index]);
	if (changed === save) {
		return 'it has just changed';
	}

	return changed && `${changed.name}, the last good checkpoint, has just changed`;
}
