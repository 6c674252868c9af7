// Which saves prune may consider at all: those of one series, as the run's trainer wrote them.
import {UserError, unlessDamaged} from '../../../core/errors.js';
import {mention} from '../../../core/mentions.js';
import {groupBy} from '../../../core/collections.js';
import {trainerState} from '../../../saves/trainers/transformers.js';
import {sameTimeMilliseconds, writeTimeOf} from '../../order.js';
import type {Run} from '../../run.js';
import {findTimelines} from '../../timelines.js';
import type {Row} from '../../rows.js';
import {type Save, isResumable, positionOf} from '../../save.js';
import {join} from '../../../storage/location.js';
import {listSome} from '../../../core/text.js';
import {type Inventory, isTrainingState} from '../../../saves/inventory.js';
import {isPrefixedDirectoryName, parseSaveName} from '../../../saves/names.js';
import {openCheckpoint} from '../../../saves/open.js';

export type Series = {
	/** Such as `checkpoint-#`. Undefined if the run has none, or several that cannot be told apart. */
	pattern: string | undefined;
	/** Its saves, oldest first. After a restart from an earlier step there are several lists, which may overlap. */
	timelines: Row[][];
	/** The patterns of all the series that a trainer may have written. */
	choices: string[];
	/** False for a trainer whose names count something else than the step that it records. */
	namesGiveSteps: boolean;
	/** The width to which most of its names pad their number with zeros. */
	padding: number;
	hasResumableSaves: boolean;
	/** Whether any of its saves has a trainer_state.json, which the Trainer writes even with `save_only_model`. */
	hasTrainerStates: boolean;
	/** The steps at which the run has a resumable save outside the series. Empty if the user chose the series. */
	resumableElsewhere: Set<number | undefined>;
};

/** `wanted` is a pattern, or the name of any save of the series. */
export function chooseSeries(run: Run, wanted: string | undefined): Series {
	const patternOf = (timeline: Row[]): string => timeline[0]!.save.series!;
	const named = run.timelines.filter(timeline => timeline[0]?.save.series !== undefined);
	const timelines = named.flat().some(({save}) => isCheckpoint(save)) ? named : [...named, ...prefixed(run, wanted)];
	const choices = [...new Set(timelines.map(timeline => patternOf(timeline)))];
	const choicesWith = (isWanted: (save: Save) => boolean): string[] =>
		choices.filter(choice => timelines.flat().some(({save}) => save.series === choice && isWanted(save)));
	const withCheckpoints = choicesWith(isCheckpoint);
	const resumable = choicesWith(save => isResumable(save) === true);

	let pattern = [choices, withCheckpoints, resumable].find(candidates => candidates.length === 1)?.[0];
	if (wanted !== undefined) {
		pattern = choices.find(choice => choice === wanted || choice === parseSaveName(wanted).series);
	}

	const chosen = timelines.filter(timeline => patternOf(timeline) === pattern);
	const saves = chosen.flat().map(({save}) => save);
	const others = run.rows.map(({save}) => save)
		.filter(save => save.series !== pattern && save.kind !== 'other' && isResumable(save));
	return {
		pattern,
		choices,
		timelines: chosen.length > 1 ? [...chosen, writtenSinceRestart(chosen)] : chosen,
		namesGiveSteps: saves.filter(save => hasOtherStep(save)).length <= saves.length / 2,
		padding: usualPadding(saves),
		hasResumableSaves: saves.some(save => isResumable(save)),
		hasTrainerStates: saves.some(save => hasTrainerState(save)),
		resumableElsewhere: new Set(wanted === undefined ? others.map(save => positionOf(save)) : []),
	};
}

/**
The timelines of a loop that puts its model's name first, as in `gpt_step_100/`. Exports and copies of the Trainer's
saves have such names too, so unless the user names it, a series must be resumable and not the Trainer's.
*/
function prefixed({rows, trackers, lineage, log}: Run, wanted: string | undefined): Row[][] {
	const candidates = rows.filter(({save: {name, kind, isLink}}) =>
		!isLink && kind === 'step' && isPrefixedDirectoryName(name));
	return [...groupBy(candidates, ({save}) => save.series)].flatMap(([pattern, series]) => {
		const isWanted = wanted !== undefined && [wanted, parseSaveName(wanted).series].includes(pattern);
		if (!isWanted && !series.some(({save}) => isResumable(save) === true && !hasTrainerState(save))) {
			return [];
		}

		return findTimelines(series, {trackers, lineage, log, now: Date.now()}).timelines;
	});
}

const isCheckpoint = ({metadata}: Save): boolean => (metadata?.format ?? metadata?.error) !== undefined;

const hasTrainerState = ({fileSummary}: Save): boolean => fileSummary?.names.includes(trainerState) === true;

/** An earlier attempt may have left saves between those of the live run, which must not take their places. */
function writtenSinceRestart([lower = [], higher = []]: Row[][]): Row[] {
	const restartedAfter = writeTimeOf(higher.at(-1)!.save) + sameTimeMilliseconds;
	return lower.filter(({save}) => writeTimeOf(save) > restartedAfter);
}

/** The number as its name spells it, such as `0200`. Undefined for a name with several numbers that change. */
function digitsOf({name, series = '', kind}: Save): string | undefined {
	const [prefix = '', ...suffixes] = series.split('#');
	return suffixes.length === 1 && kind !== 'staging' ? /^\d+/.exec(name.slice(prefix.length))?.[0] : undefined;
}

function isPaddedTo(save: Save, width: number): boolean {
	const digits = digitsOf(save);
	return digits === undefined || digits === String(Number(digits)).padStart(width, '0');
}

function usualPadding(saves: Save[]): number {
	const widths = [...new Set([1, ...saves.map(save => digitsOf(save)?.length ?? 1)])];
	const counts = widths.map(width => saves.filter(save => isPaddedTo(save, width)).length);
	return widths[counts.indexOf(Math.max(...counts))]!;
}

export function requireSeries({pattern, choices}: Series, wanted: string): void {
	if (pattern === undefined) {
		const known = choices.length > 0 ? `The run's own are ${listSome(choices)}.` : 'The run has none.';
		const message = `${wanted} is not a series of saves that a trainer wrote. ${known}`;
		throw new UserError('unknown-series', message, {choices});
	}
}

/** Why a save is none of the series' own, going by its name and its metadata. */
export function whyOutsideSeries({save, status}: Row, series: Series): string | undefined {
	const {pattern, choices, namesGiveSteps, padding} = series;
	if (save.kind === 'other') {
		return save.isLink ? 'it is a symlink' : 'it is not named for a step';
	}

	if (pattern === undefined && choices.length > 1) {
		return `the run has several series (${listSome(choices)}); ${mention('series')} picks one`;
	}

	if (pattern === undefined || save.series !== pattern) {
		return `it is not named as the trainer names its saves${pattern === undefined ? '' : ` (${pattern})`}`;
	}

	if (!isPaddedTo(save, padding)) {
		return 'its number is not padded as the trainer pads its own';
	}

	const isRenamed = hasOtherStep(save) && namesGiveSteps;
	return isRenamed ? `it holds step ${save.metadata!.step}, so it is a renamed copy` : whyForeign({save, status});
}

function whyForeign({save: {kind, metadata}, status}: Row): string | undefined {
	if (metadata?.format === 'forge') {
		return 'it is a forge repository';
	}

	if (metadata?.format === undefined) {
		const isRemnant = status === 'husk' || kind === 'staging';
		return isRemnant ? undefined : 'it is not a checkpoint that ckptop reads';
	}

	// People also name their copies `-tmp`, and a trainer may have died just before the rename.
	const isWholeStaging = kind === 'staging' && metadata.problem === undefined;
	return isWholeStaging ? 'it has a temporary name but is whole, so it may be a copy' : undefined;
}

// A trainer may count its name's step from 1 and its recorded step from 0.
function hasOtherStep({kind, number, metadata}: Save): boolean {
	return kind === 'step' && metadata?.step !== undefined && Math.abs(metadata.step - number!) > 1;
}

/** Whether what has the name of a save is an export or an average that someone put there. */
export function isExport(save: Save, inventory: Inventory | undefined, series: Series): boolean {
	if (!inventory || isResumable(save) === true) {
		return false;
	}

	const {base, files} = inventory;
	const isBareModel = !files.some(({role, isMarker}) => isTrainingState(role) && !isMarker);
	if (isBareModel && series.resumableElsewhere.has(positionOf(save))) {
		return true;
	}

	if (base !== save.path || save.metadata?.format !== 'hf') {
		return false;
	}

	if (files.some(({role}) => role === 'receipt')) {
		return true;
	}

	// Where the training state is shared, it belongs to the newest save, and the older ones are bare by nature.
	const othersResume = series.hasResumableSaves && !inventory.trainer.sharedFile;
	const othersHaveMore = othersResume || (series.hasTrainerStates && !hasTrainerState(save));
	return isBareModel && othersHaveMore && hasSoundWeights(save);
}

/**
The folders whose only tensors are in a file that no other save of the series has. That is how one looks after it was
pruned around a user's own file, such as a probe, which would otherwise now pass for its weights.
*/
export function findStrayModels(inventories: Map<Save, Inventory>): Save[] {
	const kindsOf = ({files}: Inventory): string[] =>
		files.filter(({role}) => role === 'weights').map(({name}) => name.replaceAll(/\d+/g, '#'));
	const hasState = ({files}: Inventory): boolean => files.some(({role}) => isTrainingState(role));
	const folders = [...inventories].filter(([save, {base}]) => base === save.path);
	const newest = folders.findLast(([save]) => save.metadata?.format !== undefined && !save.metadata.problem);
	const typical = folders.filter(each => each === newest || hasState(each[1]));
	const usual = new Set(typical.flatMap(([, each]) => kindsOf(each)));
	const isStray = (inventory: Inventory): boolean =>
		!hasState(inventory) && kindsOf(inventory).length === 1 && !usual.has(kindsOf(inventory)[0]!);
	return usual.size > 0 ? folders.filter(([, inventory]) => isStray(inventory)).map(([save]) => save) : [];
}

/** Whether it lacks at most its trainer_state.json, as an export under the name `checkpoint-N` does. */
export function hasSoundWeights({path, metadata}: Save): boolean {
	const problems = metadata?.format === 'hf' ? unlessDamaged(() => openCheckpoint(path).problems) : undefined;
	return problems?.every(({file}) => file === join(path, trainerState)) ?? false;
}
