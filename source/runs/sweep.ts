// Finds the runs below a directory: a sweep, or Lightning's version_N.
import pMap from 'p-map';
import {compareNaturally, listSome} from '../core/text.js';
import {holdsNumberedSaves} from '../saves/boundaries.js';
import {parseSaveName} from '../saves/names.js';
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
};

/** Every run, also those inside a run or behind a link. `directory` is among them if it is a run. */
export async function findAllRuns(directory: string): Promise<FoundRuns> {
	const main = await walk([{path: directory}], {budget: mostDirectories});
	const aside = await walkAside(main, directory, mostDirectories);
	const paths = [...await mainRunsOf(main, directory), ...pathsOf(aside.runs)];
	return {paths: paths.toSorted(compareNaturally), gap: gapOf([main, aside], directory)};
}

/**
The runs to watch or prune, or `[directory]` if that is a run itself. What lies inside a run may be a backup, and what
lies behind a link may be someone else's, so such runs are only named in the gap.

`known` holds runs that were found before, which are not listed again.
*/
export async function findRuns(directory: string, known?: ReadonlySet<string>): Promise<FoundRuns> {
	const main = await walk([{path: directory}], {budget: mostDirectories, known});
	const paths = await mainRunsOf(main, directory);
	// Whoever names a run means that run. But a lone save may be the base model of a sweep.
	const isNamedRun = paths[0] === directory && main.runs[0]!.saves.length !== 1;
	const {runs} = isNamedRun ? {runs: []} : await walkAside(main, directory, mostInGlance);
	const leftOut = `Runs inside a run or behind a link are left out: ${listSome(pathsOf(runs), 2)}.`;
	const gaps = [gapOf([main], directory) ?? [], runs.length > 0 ? leftOut : []].flat();
	return {paths, gap: gaps.length > 0 ? gaps.join(' ') : undefined};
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
	// A link may lead to runs that have been found by their own names.
	const all = aside.runs.length > 0 ? [...main.runs, ...aside.runs] : [];
	const realPaths = await pMap(all, async ({path}) => resolved(path), {concurrency: 4});
	const isFirst = (index: number): boolean => realPaths.indexOf(realPaths[index]!) === index;
	return {...aside, runs: all.filter((_, index) => index >= main.runs.length && isFirst(index))};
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
