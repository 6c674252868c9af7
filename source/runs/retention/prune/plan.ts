// Decides what prune deletes, and gives a reason for everything that it keeps.
import type {Control} from '../../../engine/control.js';
import {bestSaves, verifiesOk} from '../../choose.js';
import type {Run} from '../../read-run.js';
import type {Row} from '../../rows.js';
import type {Save} from '../../save.js';
import {statusOf} from '../../status.js';
import {listSome} from '../../../core/text.js';
import {readMetrics} from '../../../saves/metrics.js';
import {readPins} from '../pins.js';
import {type Contents, contentsOf} from './contents.js';
import {type Policy, keptByPolicy} from './policy.js';
import type {Protections} from './protection.js';
import {findResumePoints} from './resume-points.js';
import {type Series, isExport, whyOutsideSeries} from './series.js';

export type PlanOptions = Policy & {
	keepBest?: number;
	/** The saves to delete, in place of a policy. */
	only?: string[];
	/** Whether a save that holds unknown files loses its own files all the same. */
	leaveUnknown?: boolean;
	keptDir?: string;
	stallAfter: number;
};

/** With no `keptBecause`, the save is deleted, or would be. */
export type Decision = Row & {keptBecause?: string};

export type PrunePlan = {decisions: Decision[]; resumePoints: Save[]};

type Situation = {run: Run; series: Series; protections: Protections};

export async function planPrune(situation: Situation, options: PlanOptions, control: Control): Promise<PrunePlan> {
	const {run, series, protections} = situation;
	const contents = new Map<Save, Contents>();
	const exemptions = new Map<Save, string>();
	for (const row of run.rows) {
		const {save} = row;
		const reason = whyOutsideSeries(row, series) ?? (save.fileSummary ? undefined : unreadable(save));
		if (reason === undefined) {
			contents.set(save, contentsOf(save));
		}

		if (reason !== undefined || isExport(save, contents.get(save)!.inventory, series)) {
			exemptions.set(save, reason ?? 'it is an export, not a save of the trainer');
		}
	}

	const timelines = series.timelines.map(timeline => timeline.filter(({save}) => !exemptions.has(save)));
	const resumePoints = await findResumePoints(timelines, control);
	const byPolicy = options.only ? new Map<Save, string>() : await applyPolicy(run, timelines, options, control);
	const protectionOf = await protections.look();
	// A trainer that resumes goes by the records in that save, which need not be the newest.
	const namedOnResuming = [...resumePoints.keys()].flatMap(({path}) => readMetrics(path).keeps);
	const lacksGoodSave = !options.only && resumePoints.size === 0;

	const whyKept = async (save: Save): Promise<string | undefined> => exemptions.get(save)
		?? byPolicy.get(save)
		?? (statusNow(save, options) === 'writing' ? 'it is being written' : undefined)
		?? protectionOf(save)
		?? resumePoints.get(save)
		?? namedOnResuming.find(({name}) => name === save.name)?.reason
		?? (lacksGoodSave ? 'no checkpoint of the run verifies' : undefined)
		?? whyKeptForContents(contents.get(save)!, options)
		?? (options.only ? undefined : whyUnproven(save, contents.get(save)!, control));

	const decisions: Decision[] = [];
	for (const row of run.rows.filter(({save}) => options.only?.includes(save.name) ?? true)) {
		// eslint-disable-next-line no-await-in-loop -- Each verification uses all the workers.
		const keptBecause = await whyKept(row.save);
		decisions.push({...row, status: statusNow(row.save, options), keptBecause});
	}

	return {decisions, resumePoints: [...resumePoints.keys()]};
}

const unreadable = (save: Save): string => `it cannot be read (${save.metadata?.error})`;

/** The status in the listing is from before the verifications that planning has done. */
const statusNow = (save: Save, {stallAfter}: PlanOptions): Row['status'] => statusOf(save, Date.now(), stallAfter);

async function applyPolicy(
	run: Run,
	timelines: Row[][],
	options: PlanOptions,
	control: Control,
): Promise<Map<Save, string>> {
	const kept = new Map<Save, string>();
	const saves = run.rows.map(({save}) => save);
	for (const save of saves.filter(({isLink}) => isLink)) {
		kept.set(save, 'it is a symlink');
	}

	const pins = await readPins(run.root, saves, options.keptDir);
	for (const save of pins.keys()) {
		kept.set(save, 'it is pinned');
	}

	if (options.keepBest !== undefined) {
		const own = new Set(timelines.flat());
		for (const {save} of await bestSaves(run, options.keepBest, control, {exclude: row => !own.has(row)})) {
			kept.set(save, `one of the best ${options.keepBest} by ${run.metric?.name}`);
		}
	}

	const current = timelines.map(rows => rows.map(row => ({...row, status: statusNow(row.save, options)})));
	return new Map([...kept, ...current.flatMap(timeline => [...keptByPolicy(timeline, options)])]);
}

export function whyKeptForContents({strangers}: Contents, {leaveUnknown}: PlanOptions): string | undefined {
	const isInTheWay = strangers.length > 0 && !leaveUnknown;
	const reason = `it holds ${listSome(strangers, 3)}, which ckptop does not know; see --leave-unknown`;
	return isInTheWay ? reason : undefined;
}

/** A plain loop's file has no marker and no fixed name, so only its contents show that it is a checkpoint. */
async function whyUnproven(save: Save, {inventory}: Contents, control: Control): Promise<string | undefined> {
	const isPlainFile = inventory?.trainer.name === 'plain' && inventory.base !== save.path;
	return isPlainFile && !await verifiesOk(save, control) ? 'it does not verify as a checkpoint' : undefined;
}
