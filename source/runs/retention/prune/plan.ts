// Decides what prune deletes, and gives a reason for everything that it keeps. It reads no tensor.
import {FileError} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {listSome} from '../../../core/text.js';
import {isMilestoneFile} from '../../../saves/boundaries.js';
import {readMetrics} from '../../../saves/metrics.js';
import {writeTimeOf} from '../../order.js';
import {type Metric, requireKnownScores, requireMetric} from '../../ranking.js';
import type {OpenRun} from '../../open-run.js';
import {type Purpose, type Row, couldBeGood, isGood} from '../../rows.js';
import {type Save, isUnreadable, positionOf} from '../../save.js';
import {isUnfinished} from '../../status.js';
import {whyPinCannotFree} from '../pin/free.js';
import {readPins} from '../pins.js';
import {type Contents, contentsOf} from './contents.js';
import {type Keep, type Policy, resumePoints} from './policy.js';
import type {Protections} from './protection.js';
import {type Series, findStrayModels, isExport, whyOutsideSeries} from './series.js';
import {keptForAnomaly, keptIn, lastGoodOf, savesCompared, splitAtTrouble} from './trouble.js';

export type PlanOptions = Policy & {
	/** The saves to delete, in place of a policy. */
	only?: string[];
	/** Whether a save that holds unknown files loses its own files all the same. */
	leaveUnknown?: boolean;
	/** Whether a pinned save may be deleted, once its pin has been read back. */
	freePinned?: boolean;
	keptDir?: string;
};

/** With no `keptBecause`, the save is deleted, or would be. */
export type Decision = Row & {keptBecause?: string};

export type PrunePlan = {
	decisions: Decision[];
	/** The saves that must be good for these deletions to be safe. */
	reliedOn: Map<Row, Purpose>;
	/** What is to be deleted, but has yet to prove that it is a checkpoint at all, and not the last good one. */
	unproven: Row[];
};

/** Returns the function that makes the plan, from whatever is known of the saves at the time of each call. */
export async function preparePlanner(
	{run, series, protections}: {run: OpenRun; series: Series; protections: Protections},
	options: PlanOptions,
): Promise<() => Promise<PrunePlan>> {
	const {only, keepBest} = options;
	const {contents, exemptions} = examineSaves(run, series);
	const candidates = run.rows.filter(({save}) => !exemptions.has(save));
	const timelines = series.timelines.map(timeline => timeline.filter(({save}) => !exemptions.has(save)));
	const pinReasons = await whyPinsKeep(run, options);
	let metric: Required<Metric> | undefined;
	if (keepBest !== undefined) {
		// A save that cannot be read is spared, whatever its score.
		requireKnownScores(candidates);
		metric = requireMetric(run);
	}

	return async () => {
		const stretches = timelines.flatMap(timeline => splitAtTrouble(timeline));
		const points = stretches.flatMap(({rows}) => resumePoints(rows));
		const lastGood = stretches.flatMap(stretch => lastGoodOf(stretch));
		const byPolicy = only ? [] : stretches.flatMap(stretch => keptIn(stretch, options, metric));
		const forAnomaly = only ? [] : timelines.flatMap(timeline => keptForAnomaly(timeline));
		const [policyReasons, pointReasons] = [reasonsOf([...lastGood, ...byPolicy, ...forAnomaly]), reasonsOf(points)];
		const protectionOf = await protections.look(run.rows.map(({save}) => save));
		// A trainer that resumes goes by the records in that save, which need not be the newest.
		const namedOnResuming = [...pointReasons.keys()].flatMap(({save}) => readMetrics(save.path).keeps);

		const whySpared = (row: Row): string | undefined => [
			row.save.isLink && 'it is a symlink',
			pinReasons.get(row.save) ?? false,
			points.length === 0 && 'no checkpoint of the run verifies',
			mayStillBeWritten(row, candidates)
			&& 'it is unfinished and the newest, so the trainer may still be writing it',
			isPlainFile(row, contents) && row.save.verdict?.status !== 'ok' && run.wasReadNow(row)
			&& 'it does not verify as a checkpoint',
		].find(reason => typeof reason === 'string');

		const whyKept = (row: Row): string | undefined => exemptions.get(row.save)
			?? (isUnreadable(row.save) ? unreadable(row.save) : undefined)
			?? policyReasons.get(row)
			?? (row.status === 'writing' ? 'it is being written' : undefined)
			?? protectionOf(row.save)
			?? pointReasons.get(row)
			?? namedOnResuming.find(({name}) => name === row.save.name)?.reason
			?? (only ? undefined : whySpared(row))
			?? whyKeptForContents(contents.get(row.save)!, options);

		const considered = run.rows.filter(({save}) => only?.includes(save.name) ?? true);
		const reasons = new Map(considered.map(row => [row, whyKept(row)]));
		const doomed = considered.filter(row => reasons.get(row) === undefined);
		const isDoomed = new Set(doomed);
		// Whatever is deleted, even a remnant that is on no timeline, the run must be left with a good save.
		const needed = [...doomed.length > 0 ? points : [], ...byPolicy.filter(({standsFor}) =>
			standsFor?.some(row => isDoomed.has(row)))];
		const compared = new Set(timelines.flatMap(timeline => savesCompared(timeline)));
		const isUnproven = (row: Row): boolean => !run.wasReadNow(row)
			&& ((isPlainFile(row, contents) && !isGood(row)) || (compared.has(row) && !row.save.verdict));
		return {
			decisions: considered.map(row => ({...row, keptBecause: reasons.get(row)})),
			reliedOn: new Map(needed.map(({row}) => [row, couldBeGood(row) ? 'resume' : 'model'])),
			unproven: only ? [] : doomed.filter(row => isUnproven(row)),
		};
	};
}

/** Marks the pinned rows, and says why each stays. One that its pin may replace has no reason. */
async function whyPinsKeep({root, rows}: OpenRun, {freePinned, keptDir}: PlanOptions) {
	const pins = await readPins(root, rows.map(({save}) => save), keptDir);
	const reasons = new Map<Save, string | undefined>();
	for (const row of rows.filter(({save}) => pins.has(save))) {
		row.pin = pins.get(row.save)?.state;
		// eslint-disable-next-line no-await-in-loop -- Each lists a whole pin.
		reasons.set(row.save, freePinned ? await whyPinCannotFree({save: row.save, keptDir}) : 'it is pinned');
	}

	return reasons;
}

/** Takes the inventory of each save of the series, and says why each of the others is no candidate. */
function examineSaves({rows}: OpenRun, series: Series) {
	const contents = new Map<Save, Contents>();
	const exemptions = new Map<Save, string>();
	for (const row of rows) {
		const {save} = row;
		let reason = isUnreadable(save) ? unreadable(save) : whyOutsideSeries(row, series);
		try {
			if (reason === undefined) {
				contents.set(save, contentsOf(save));
				const isExported = isExport(save, contents.get(save)!.inventory, series);
				reason = isExported ? 'it is an export, not a save of the trainer' : undefined;
			}
		} catch (error) {
			if (!(error instanceof FileError)) {
				throw error;
			}

			reason = `it cannot be read (${error.message})`;
		}

		reason ??= whyMayBeRun(contents.get(save)!);
		if (reason !== undefined) {
			exemptions.set(save, reason);
		}
	}

	const inventories = [...contents].flatMap(([save, {inventory}]) =>
		inventory && !exemptions.has(save) && save.kind !== 'staging' ? [[save, inventory] as const] : []);
	for (const save of findStrayModels(new Map(inventories))) {
		exemptions.set(save, 'its tensors are in a file that the run\'s other saves do not have');
	}

	return {contents, exemptions};
}

/** In a sweep over the number of epochs, `ep10` is a run. No save has a best or a last of its own. */
function whyMayBeRun({inventory}: Contents): string | undefined {
	const file = inventory?.files.find(({name, role}) => role !== 'stranger' && isMilestoneFile(name));
	const isFolder = inventory?.base === inventory?.path;
	return file && isFolder ? `it holds ${file.name}, so it may be a run of its own` : undefined;
}

const unreadable = (save: Save): string => `it cannot be read (${save.metadata?.error})`;

/** The first reason for each save. */
const reasonsOf = (keeps: Keep[]): Map<Row, string> =>
	new Map(keeps.map(({row, reason}) => [row, reason] as const).toReversed());

/** A stall is only a guess: ranks on other hosts may gather for a long time between two files. */
function mayStillBeWritten({save, status}: Row, others: Row[]): boolean {
	const finished = isUnfinished(status)
		? others.filter(row => !isUnfinished(row.status) && row.status !== 'husk')
		: [];
	const isHighest = finished.every(row => (positionOf(row.save) ?? 0) < (positionOf(save) ?? Infinity));
	return isUnfinished(status) && (isHighest || finished.every(row => writeTimeOf(row.save) < save.changedAt));
}

/** A plain loop's file has no marker and no fixed name, so only its contents show that it is a checkpoint. */
function isPlainFile({save}: Row, contents: Map<Save, Contents>): boolean {
	const inventory = contents.get(save)?.inventory;
	return inventory?.trainer.name === 'plain' && inventory.base !== save.path;
}

export function whyKeptForContents({strangers}: Contents, {leaveUnknown}: PlanOptions): string | undefined {
	const reason = `it holds ${listSome(strangers, 3)}, which ckptop does not know; see ${mention('leaveUnknown')}`;
	return strangers.length > 0 && !leaveUnknown ? reason : undefined;
}
