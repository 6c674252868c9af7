// Prune deletes only on proof. It plans as if every save that could be good were good, reads those that the plan counts
// on, and plans again whenever one of them fails.
import {UserError} from '../../../core/errors.js';
import type {Control} from '../../../engine/control.js';
import {refresh} from '../../../storage/files.js';
import {whileReading} from '../../leases.js';
import {forgetVerdict} from '../../ledger/verdicts.js';
import type {OpenRun} from '../../open-run.js';
import {type Row, isGood} from '../../rows.js';
import {type Save, hasChanged, isUnreadable} from '../../save.js';
import {whyPassedOver} from '../../wording.js';
import {freePinnedSave} from '../pin/free.js';
import {removeEntries} from '../remove.js';
import {twinKeptDirectory} from '../twin.js';
import {contentsOf} from './contents.js';
import {type Decision, type PlanOptions, type PrunePlan, preparePlanner, whyKeptForContents} from './plan.js';
import {Protections} from './protection.js';
import {chooseSeries, requireSeries} from './series.js';
import {Twins} from './twins.js';

export type PruneOptions = PlanOptions & {series?: string; yes?: boolean};

export type Pruned = {
	decisions: Decision[];
	series: string | undefined;
	/** Without `yes`: the saves that would be read before anything is deleted. */
	toRead: Save[];
	warnings: string[];
};

/** Plans what to delete and, with `yes`, deletes it. */
export async function pruneSaves(run: OpenRun, options: PruneOptions, control: Control): Promise<Pruned> {
	requirePrunable(run, options);
	// Naming a save to delete also says which series is meant.
	const named = options.only && chooseSeries(run, options.series ?? options.only[0]);
	const series = named?.pattern === undefined ? chooseSeries(run, options.series) : named;
	if (options.series !== undefined) {
		requireSeries(series, options.series);
	}

	const protections = new Protections(run.root, options.only);
	const makePlan = await preparePlanner({run, series, protections}, options);
	const {decisions, reliedOn, unproven} = options.yes ? await provenPlan(run, makePlan, control) : await makePlan();
	const counted = [...reliedOn.keys()].map(({save}) => save);
	const twins = Twins.of(run.root);
	const twinDecisions = await twins?.decide(decisions, {counted, options}, control) ?? new Map<Decision, Decision>();
	const toDelete = options.yes ? decisions.filter(({keptBecause}) => keptBecause === undefined) : [];
	const remove = async ({save, pin, metrics}: Decision, guards: Protections, keptDir: string | undefined) => {
		const deleteSave = async () => deleteIfStillSafe(save, {protections: guards, counted}, options);
		const isFreed = options.freePinned === true && pin !== undefined;
		return isFreed ? freePinnedSave({keptDir, save, metrics}, deleteSave, control) : deleteSave();
	};

	// The lease keeps a second ckptop from deleting what this one counts on.
	await whileReading(options.yes ? counted.map(({path}) => path) : [], async () => {
		/* eslint-disable no-await-in-loop -- Each is checked against the run as the last one left it. */
		for (const decision of toDelete) {
			control.signal?.throwIfAborted();
			decision.keptBecause = await remove(decision, protections, options.keptDir);
			const twin = twinDecisions.get(decision);
			if (twin) {
				const keptDir = twinKeptDirectory(run.root, options.keptDir);
				twin.keptBecause = decision.keptBecause ?? await remove(twin, twins!.protections, keptDir);
			}
		}
		/* eslint-enable no-await-in-loop */
	});

	const damage = decisions.filter(row => run.wasReadNow(row) && !isUnreadable(row.save) && !isGood(row, 'model'))
		.map(row => `${row.save.name} is not good: ${whyPassedOver(row)}`);
	const unread = decisions.filter(({save}) => isUnreadable(save)).map(({save}) =>
		`${save.name} cannot be read, so it is spared and not counted. ${save.metadata?.error}`);
	return {
		decisions: decisions.flatMap(decision => {
			const twin = twinDecisions.get(decision);
			return twin ? [decision, {...twin, save: {...twin.save, name: twins!.nameOf(twin.save)}}] : decision;
		}),
		series: series.pattern,
		toRead: options.yes ? [] : [...counted, ...unproven.map(({save}) => save)],
		warnings: [run.orderNote, run.log.problem, ...damage, ...unread, ...protections.warnings]
			.filter(warning => warning !== undefined),
	};
}

/** A stored verdict is no proof, since bytes can rot under the same size and time. */
async function provenPlan(run: OpenRun, makePlan: () => Promise<PrunePlan>, control: Control): Promise<PrunePlan> {
	const tried = new Set<Row>();
	/* eslint-disable no-await-in-loop -- Each verification already uses every worker. */
	for (;;) {
		const plan = await makePlan();
		const pending = [...plan.reliedOn.keys(), ...plan.unproven].filter(row => !tried.has(row));
		if (pending.length === 0) {
			const [lost] = [...plan.reliedOn].find(([row, purpose]) => !isGood(row, purpose)) ?? [];
			const keptBecause = lost && `${lost.save.name}, which prune counts on, has just changed`;
			const decisions = plan.decisions.map(each => ({...each, keptBecause: each.keptBecause ?? keptBecause}));
			return {...plan, decisions};
		}

		for (const row of pending) {
			tried.add(row);
			const purpose = plan.reliedOn.get(row);
			const proof = purpose ? run.proveGood(row, control, {isFresh: true, purpose}) : run.verify(row, control);
			// A save that cannot be read is marked so on its row, and the next plan spares it.
			await proof.catch((error: unknown) => {
				if (control.signal?.aborted === true || !(error instanceof UserError)) {
					throw error;
				}

				row.save.metadata = {sources: [], ...row.save.metadata, error: error.message, isUnreadable: true};
			});
			if (purpose && !isGood(row, purpose)) {
				break;
			}
		}
	}
	/* eslint-enable no-await-in-loop */
}

function requirePrunable({root, rows}: OpenRun, {only = []}: PruneOptions): void {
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
	{protections, counted}: {protections: Protections; counted: Save[]},
	options: PruneOptions,
): Promise<string | undefined> {
	refresh(save.path, ...counted.map(({path}) => path));
	const protectionOf = await protections.look([save]);
	const contents = contentsOf(save);
	const reason = protectionOf(save) ?? whyKeptForContents(contents, options) ?? await whatChanged(save, counted);
	if (reason === undefined) {
		// It is deleted where it lies. Renaming it first would put a name in the run that upsets some trainers.
		await removeEntries(contents.own);
		await forgetVerdict(save.path);
	}

	return reason;
}

async function whatChanged(save: Save, counted: Save[]): Promise<string | undefined> {
	const saves = [save, ...counted];
	const changes = await Promise.all(saves.map(async each => hasChanged(each)));
	const changed = saves.find((_, index) => changes[index]);
	if (changed === save) {
		return 'it has just changed';
	}

	return changed && `${changed.name}, which prune counts on, has just changed`;
}
