// Finds the runs below a directory: a sweep, or Lightning's version_N.
import pMap from 'p-map';
import {compareNaturally, listSome} from '../core/text.js';
import {holdsNumberedSaves} from '../saves/boundaries.js';
import {isDerived, isNamedAsSave, parseSaveName, runFolderNames} from '../saves/names.js';
import {realPathAsync} from '../storage/async-files.js';
import {basename, dirname, isWithin} from '../storage/location.js';
import {entriesUnlessGone} from './root.js';
import {type Folder, type FoundRun, type Walk, walk} from './sweep-walk.js';

/** A search gives up after this many directories, in case it was started in a home directory or a dataset. */
const mostDirectories = 20_000;
/** The watcher searches every few seconds, and only names what it finds aside. */
const mostInGlance = 500;

export type FoundRuns = {
	/** Sorted. */
	paths: string[];
	/** A message for users, if the search could not look everywhere or has left runs out. */
	gap?: string;
	/** A remark for users on the models outside any run. Each may be a base, an export or a run's only result. */
	uncounted?: string;
};

/** Every run, also those inside a run or behind a link. `directory` is among them if it is a run. */
export async function findAllRuns(directory: string): Promise<FoundRuns> {
	const main = await walk([{path: directory}], {budget: mostDirectories});
	const aside = await walkAside(main, directory, mostDirectories);
	const paths = [...await mainRunsOf(main, directory), ...pathsOf(aside.runs), ...loneRunsOf(main, directory)];
	const models = [...main.wholeModels, ...aside.wholeModels].filter(path => path !== directory);
	const named = listSome(models.toSorted(compareNaturally), 2);
	return {
		paths: [...new Set(paths)].toSorted(compareNaturally),
		gap: gapOf([main, aside], directory),
		uncounted: models.length > 0 ? `Not counted as runs, for they have no saves: ${named}.` : undefined,
	};
}

/**
The runs to watch or prune, or `[directory]` if that is a run itself. What lies inside a run may be a backup, and what
lies behind a link may be someone else's, so such runs are only named in the gap.

`known` holds runs that were found before, which are not listed again. Those in `tentative` must not be passed back in
it: each has only one model, and may yet turn out to be a folder of runs.
*/
export async function findRuns(
	directory: string,
	known?: ReadonlySet<string>,
): Promise<FoundRuns & {tentative: string[]}> {
	const main = await walk([{path: directory}], {budget: mostDirectories, known});
	const proven = await mainRunsOf(main, directory);
	// A model above other runs is their base.
	const aroundRuns = new Set(proven.flatMap(run => [run, ...foldersAbove(run, directory)]));
	const lone = loneRunsOf(main, directory).filter(path => !aroundRuns.has(path));
	const all = new Set([...proven, ...lone]);
	const inner = lone.filter(path => foldersAbove(path, directory).some(above => all.has(above)));
	const tentative = lone.filter(path => !inner.includes(path));
	const paths = [...proven, ...tentative].toSorted(compareNaturally);

	// Whoever names a run means that run. But a lone save may be the base model of a sweep.
	const isNamedRun = proven[0] === directory && main.runs[0]!.saves.length > 1 && !known?.size;
	const {runs} = isNamedRun ? {runs: []} : await walkAside(main, directory, mostInGlance);
	// In a run that has no numbered saves, `ema` and `backup` are plainly its own.
	const others = [...inner, ...pathsOf(runs)].filter(path => paths[0] !== directory || !isDerived(basename(path)));
	const leftOut = `Runs inside a run or behind a link are left out: ${listSome(others, 2)}.`;
	const gaps = [gapOf([main], directory) ?? [], others.length > 0 ? leftOut : []].flat();
	return {paths, tentative, gap: gaps.length > 0 ? gaps.join(' ') : undefined};
}

const foldersAbove = (path: string, top: string): string[] =>
	path === top || path === dirname(path) ? [] : [dirname(path), ...foldersAbove(dirname(path), top)];

/** The runs that keep one model each, at their top or in a folder such as `best` or `checkpoints`. */
function loneRunsOf({loneModels}: Walk, directory: string): string[] {
	const isPartOfRun = (name: string): boolean =>
		isNamedAsSave(name) || parseSaveName(name).kind === 'step' || runFolderNames().includes(name);
	const runOf = (path: string): string =>
		[path, ...foldersAbove(path, directory)].find(folder => !isPartOfRun(basename(folder))) ?? directory;
	const runs = new Set(loneModels.map(path => runOf(path)));
	return [...runs].filter(path => path === directory || !(isDerived(basename(path)) && runs.has(dirname(path))));
}

const pathsOf = (runs: FoundRun[]): string[] => runs.map(({path}) => path).toSorted(compareNaturally);

async function mainRunsOf({runs}: Walk, directory: string): Promise<string[]> {
	const paths = pathsOf(runs);
	// Folders such as `gpt_step_100` that each hold a `ckpt.pt` look like runs, but are the saves of one.
	const names = paths.map(path => dirname(path) === directory ? parseSaveName(basename(path)) : undefined);
	const isSeries = names.length > 0 && names.every(name => name?.kind === 'step' && name.series === names[0]?.series);
	return isSeries && !holdsNumberedSaves(paths[0]!, await entriesUnlessGone(paths[0]!)) ? [directory] : paths;
}

const resolved = async (path: string): Promise<string> => realPathAsync(path).catch(() => path);

/** Searches what the main walk passed by. It has a budget of its own, since a link may lead to a dataset. */
async function walkAside(main: Walk, directory: string, budget: number): Promise<Walk> {
	const top = await resolved(directory);
	const followed = new Set<string>();
	const mayEnter = async ({path, isLink}: Folder): Promise<boolean> => {
		if (!isLink) {
			return true;
		}

		// A link that leads upwards goes round in a circle, or out of the sweep.
		const [target, place] = await Promise.all([resolved(path), resolved(dirname(path))]);
		const isNew = !followed.has(target) && !isWithin(top, target) && !isWithin(place, target);
		followed.add(target);
		return isNew;
	};

	const aside = await walk(main.passedBy, {budget, mayEnter});
	const withLoneRuns = (found: Walk): FoundRun[] =>
		[...found.runs, ...loneRunsOf(found, directory).map(path => ({path, saves: []}))];
	const [mainRuns, asideRuns] = [withLoneRuns(main), withLoneRuns(aside)];
	// A link may lead to runs that have been found by their own names.
	const all = asideRuns.length > 0 ? [...mainRuns, ...asideRuns] : [];
	const realPaths = await pMap(all, async ({path}) => resolved(path), {concurrency: 4});
	const isFirst = (index: number): boolean => realPaths.indexOf(realPaths[index]!) === index;
	return {...aside, runs: all.filter((_, index) => index >= mainRuns.length && isFirst(index))};
}

function gapOf(walks: Walk[], directory: string): string | undefined {
	if (walks.some(({isCutShort}) => isCutShort)) {
		const advice = 'Give one that is closer to the runs.';
		return `${directory} has too many directories, or too deep, to search them all. ${advice}`;
	}

	// Whoever opens the directory itself says more exactly why it cannot be read.
	const unlisted = walks.flatMap(({unlisted}) => unlisted).filter(path => path !== directory);
	return unlisted.length > 0 ? `${listSome(unlisted.toSorted(), 2)} could not be searched for runs.` : undefined;
}
