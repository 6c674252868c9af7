// How the commands that take a run find its saves.
import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';
import {bestSaves, newestGood, newestSaves} from '../../runs/choose.js';
import {saveToGoBackTo} from '../../runs/progress.js';
import type {OpenRun, RunOptions} from '../../runs/open-run.js';
import {openRun} from '../../runs/read-run.js';
import {requireRoot} from '../../runs/root.js';
import {type Row, couldBeGood} from '../../runs/rows.js';
import {isFinalModel, isLooseModel} from '../../runs/save.js';
import type {FoundRuns} from '../../runs/sweep.js';
import {adviseAgainst, whyPassedOver} from '../../runs/wording.js';
import {relative} from '../../storage/location.js';
import type {Context} from '../define/command.js';

/** The runs further down, for a directory with no checkpoints of its own. What the search leaves out is reported. */
export async function runsBelow(
	directory: string,
	{warn, note}: Pick<Context, 'warn' | 'note'>,
	{isForDeleting = false} = {},
): Promise<FoundRuns> {
	const {findAllRuns, findRuns} = await import('../../runs/sweep.js');
	const {paths, gap, uncounted} = await (isForDeleting ? findRuns(directory) : findAllRuns(directory));
	warn(gap);
	if (uncounted !== undefined) {
		note(uncounted);
	}

	return {paths: paths.filter(path => path !== directory), gap};
}

/** For a directory with no checkpoints of its own. `advice` says what to do if it is a sweep. */
export function noSavesError(root: string, below: FoundRuns, advice = '`ckptop runs` lists them.'): UserError {
	const {paths: runs, gap} = below;
	const message = runs.length === 0
		? `${root} holds no checkpoints${gap === undefined ? '' : ' in the part that was searched'}.`
		: `${root} holds no checkpoints itself, but ${plural(runs.length, 'run')}, such as ${runs[0]}. ${advice}`;
	return new UserError('no-checkpoints', message, {path: root, runs});
}

export const hasNumberedSaves = ({rows}: OpenRun): boolean => rows.some(({save}) => save.number !== undefined);

/** A sweep has no saves, although its base model and its exports are listed. */
export const hasOwnSaves = ({rows}: OpenRun): boolean => rows.some(({save}) => !isLooseModel(save));

export type SaveChoice = RunOptions & {best?: number; last?: number; every?: number};

/**
The good saves that a user asks of a run, oldest first: the best few, the last few, or else the one to resume from.
Of a sweep, only the best can be asked for, and then each run gives one at most.
*/
export async function chooseSaves(directory: string, choice: SaveChoice, context: Context): Promise<Row[]> {
	const run = await openRun(await requireRoot(directory), {...choice, scope: choice.best ? 'all' : 'files'});
	const control = context.control();
	const onSkip = (row: Row): void => {
		// A finished run has a final model, which is not meant for resuming.
		if (!isFinalModel(row.save) || !couldBeGood(row, 'model')) {
			context.warn(`Passed over ${relative(run.root, row.save.path)}: ${whyPassedOver(row)}`);
		}
	};

	// A lone save without a score may be the base model of a sweep. Its exports may lie among the runs too.
	const mayBeSweep = choice.best !== undefined && ((run.rows.length === 1 && !run.best) || !hasNumberedSaves(run));
	const below = !hasOwnSaves(run) || mayBeSweep ? await runsBelow(directory, context) : {paths: []};
	const {paths} = below;
	if (choice.best !== undefined && (paths.length > 0 || await hasBestOutside(run, directory, choice))) {
		const {bestOfSweep} = await import('../../runs/choose-in-sweep.js');
		const sweep = {directory, paths: paths.length > 0 && !run.best ? paths : [directory, ...paths]};
		return bestOfSweep(sweep, choice.best, control, {...choice, onSkip, onWarning: context.warn});
	}

	if (run.rows.length === 0 || paths.length > 0) {
		const advice = `${mention('best')} ranks over them, and \`ckptop runs\` lists them.`;
		throw noSavesError(paths.length > 0 ? directory : run.root, below, advice);
	}

	let rows: Array<Row | undefined>;
	if (choice.best !== undefined) {
		rows = await bestSaves(run, choice.best, control, {onSkip});
	} else if (choice.last === undefined) {
		rows = [await newestGood(run, control, {onSkip})];
	} else {
		rows = await newestSaves(run, {last: choice.last, every: choice.every, onSkip}, control);
	}

	const late = rows.findLast(row => row?.trouble ?? row?.suspicion);
	context.warn(run.orderNote, run.log.problem, late && await warningAbout(late, run));
	// A save that has not been read has no metrics yet, so no other can be called the best.
	const areAllRead = run.rows.every(({save}) => save.metadata);
	return run.rows.filter(row => rows.includes(row)).map(row => ({...row, isBest: areAllRead && row.isBest}));
}

/** Whether the best save may lie beside the run's `checkpoints` folder, as a loop's best_model.pth often does. */
async function hasBestOutside({root}: OpenRun, directory: string, choice: SaveChoice): Promise<boolean> {
	if (choice.best !== 1 || root === directory) {
		return false;
	}

	const {best} = await openRun(directory, {...choice, scope: 'all'});
	return best !== undefined;
}

/** What speaks against one of a run's saves, with the save to take instead. */
export async function warningAbout(row: Row, run: OpenRun): Promise<string | undefined> {
	return adviseAgainst(row, saveToGoBackTo({rows: run.rows, pinRows: await run.pinRows()}, row.trouble));
}
