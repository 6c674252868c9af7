// Which saves prune may consider at all: those of one series, as the run's trainer wrote them.
import {UserError} from '../../checkpoint/errors.js';
import type {Run} from '../../runs/read-run.js';
import type {Row} from '../../runs/rows.js';
import {type Save, isResumable} from '../../runs/save.js';
import {listSome} from '../../text/format.js';
import {type Inventory, isTrainingState} from '../../trainers/inventory.js';
import {parseSaveName} from '../../trainers/names.js';

export type Series = {
	/** Such as `checkpoint-#`. Undefined if the run has none, or several that cannot be told apart. */
	pattern: string | undefined;
	/** Its saves, oldest first. After a restart from an earlier step, the abandoned saves are a second list. */
	timelines: Row[][];
	/** The patterns of all the series that a trainer may have written. */
	choices: string[];
	/** False for a trainer whose names count something else than the step that it records. */
	namesGiveSteps: boolean;
	hasResumableSaves: boolean;
};

/** `wanted` is a pattern, or the name of any save of the series. */
export function chooseSeries(run: Run, wanted: string | undefined): Series {
	const patternOf = (timeline: Row[]): string => timeline[0]!.save.series!;
	const timelines = run.timelines.filter(timeline => timeline[0]?.save.series !== undefined);
	const choices = [...new Set(timelines.map(timeline => patternOf(timeline)))];
	const resumable = choices.filter(choice =>
		timelines.flat().some(({save}) => save.series === choice && isResumable(save)));

	let pattern = [choices, resumable].find(candidates => candidates.length === 1)?.[0];
	if (wanted !== undefined) {
		pattern = choices.find(choice => choice === wanted || choice === parseSaveName(wanted).series);
	}

	const chosen = timelines.filter(timeline => patternOf(timeline) === pattern);
	const saves = chosen.flat().map(({save}) => save);
	return {
		pattern,
		choices,
		timelines: chosen,
		namesGiveSteps: saves.filter(save => hasOtherStep(save)).length < saves.length / 2,
		hasResumableSaves: saves.some(save => isResumable(save)),
	};
}

export function requireSeries({pattern, choices}: Series, wanted: string): void {
	if (pattern === undefined) {
		const known = choices.length > 0 ? `The run's own are ${listSome(choices)}.` : 'The run has none.';
		const message = `${wanted} is not a series of saves that a trainer wrote. ${known}`;
		throw new UserError('unknown-series', message, {choices});
	}
}

/** Why a save is none of the series' own, going by its name and its metadata. */
export function whyOutsideSeries({save, status}: Row, {pattern, choices, namesGiveSteps}: Series): string | undefined {
	if (save.kind === 'other') {
		return save.isLink ? 'it is a symlink' : 'it is not named for a step';
	}

	if (pattern === undefined && choices.length > 1) {
		return `the run has several series (${listSome(choices)}); --series picks one`;
	}

	if (pattern === undefined || save.series !== pattern) {
		return `it is not named as the trainer names its saves${pattern === undefined ? '' : ` (${pattern})`}`;
	}

	if (save.metadata?.format === undefined && status !== 'husk' && save.kind !== 'staging') {
		return 'it is not a checkpoint that ckptop reads';
	}

	if (save.metadata?.format === 'forge') {
		return 'it is a forge repository';
	}

	const isRenamed = hasOtherStep(save) && namesGiveSteps;
	return isRenamed ? `it holds step ${save.metadata!.step}, so it is a renamed copy` : undefined;
}

// A trainer may count its name's step from 1 and its recorded step from 0.
function hasOtherStep({kind, number, metadata}: Save): boolean {
	return kind === 'step' && metadata?.step !== undefined && Math.abs(metadata.step - number!) > 1;
}

/** Whether a directory that has the name of a save is an export or an average that someone put there. */
export function isExport(save: Save, inventory: Inventory | undefined, series: Series): boolean {
	const files = inventory?.files ?? [];
	if (isResumable(save) === true || inventory?.base !== save.path || save.metadata?.format !== 'hf') {
		return false;
	}

	const hasTrainingState = files.some(({role, isMarker}) => isTrainingState(role) && !isMarker);
	const isBareModel = !hasTrainingState && save.metadata.problem === undefined;
	return files.some(({role}) => role === 'receipt') || (isBareModel && series.hasResumableSaves);
}
