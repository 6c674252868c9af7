// Walks a tree level by level, and tells the runs in it from the folders that only group them.
import pMap from 'p-map';
import {compareNaturally} from '../core/text.js';
import {
	holdsNumberedSaves, holdsOneModel, holdsSaves, isModelFile, isPartName, isSave,
} from '../saves/boundaries.js';
import {
	isNamedAsSave, isNumberedSaveFolder, mayBeSaveFile, parseSaveName, runFolderNames,
} from '../saves/names.js';
import {statAsync} from '../storage/async-files.js';
import {basename, join} from '../storage/location.js';
import type {DirectoryEntry} from '../storage/storage.js';
import {listsForgeRepository} from './entries.js';
import {twinRunOf} from './retention/twin.js';
import {entriesUnlessGone} from './root.js';
import {locateSave} from './save-metadata.js';

// Hydra's multirun/DATE/TIME/N/lightning_logs/version_0 is six levels down.
const deepest = 10;
const listingsAtOnce = 4;
/** So many of the folders that are named as saves are looked into, each with this many listings at most. */
const [foldersTried, listingsPerTry] = [4, 100];
const holdsNoRuns = /^\.|^(?:node_modules|site-packages|__pycache__|wandb)$|-(?:kept|exports|held)$/;

export type Folder = {
	path: string;
	/** Inside a run or a model, much is named like a save, so only a save's own files show a run there. */
	isInside?: boolean;
	isLink?: boolean;
};

/** `saves` are the paths of what is named as a numbered save. */
export type FoundRun = {path: string; saves: string[]};

export type Walk = {
	runs: FoundRun[];
	/** Folders with a loop's one model, such as `model.pt`. That may also be the base of runs further down. */
	loneModels: string[];
	/** Folders outside any run that are one checkpoint or model, or have tensor files with names of their own. */
	wholeModels: string[];
	passedBy: Folder[];
	unlisted: string[];
	isCutShort: boolean;
};

type WalkOptions = {
	/** The most directories to enter. */
	budget: number;
	/** Runs that need not be listed. */
	known?: ReadonlySet<string>;
	/** By default, links and the insides of runs are passed by. */
	mayEnter?: (folder: Folder) => Promise<boolean>;
};

type Visit = {run?: FoundRun; loneModel?: string; wholeModel?: string; below: Folder[]; unlisted?: string[]};

type Listed = {path: string; children: DirectoryEntry[]};

const isOrdinary = async ({isInside, isLink}: Folder): Promise<boolean> => !isInside && !isLink;

export async function walk(start: Folder[], {budget, known, mayEnter = isOrdinary}: WalkOptions): Promise<Walk> {
	const found: Walk = {runs: [], loneModels: [], wholeModels: [], passedBy: [], unlisted: [], isCutShort: false};
	const tryVisit = async (folder: Folder): Promise<Visit> => known?.has(folder.path)
		? {run: {path: folder.path, saves: []}, below: []}
		: visit(folder).catch(() => ({below: [], unlisted: [folder.path]}));

	let level = start;
	/* eslint-disable no-await-in-loop -- Each level comes from the one above. */
	for (let depth = 0; level.length > 0; depth++) {
		const areWanted = await pMap(level, mayEnter, {concurrency: 1});
		const wanted = level.filter((_, index) => areWanted[index]);
		const entered = depth > deepest ? [] : wanted.slice(0, budget);
		budget -= entered.length;
		const visits = await pMap(entered, tryVisit, {concurrency: listingsAtOnce});
		found.runs.push(...visits.flatMap(({run}) => run ?? []));
		found.loneModels.push(...visits.flatMap(({loneModel}) => loneModel ?? []));
		found.wholeModels.push(...visits.flatMap(({wholeModel}) => wholeModel ?? []));
		found.unlisted.push(...visits.flatMap(({unlisted}) => unlisted ?? []));
		found.passedBy = [...found.passedBy, ...level.filter((_, index) => !areWanted[index])];
		found.isCutShort ||= entered.length < wanted.length;
		level = visits.flatMap(({below}) => below);
	}
	/* eslint-enable no-await-in-loop */

	return found;
}

const list = async (path: string): Promise<Listed> => ({path, children: await entriesUnlessGone(path)});

const namesSaves = ({path, children}: Listed): boolean => listsForgeRepository(children) || holdsSaves(path, children);

async function visit({path, isInside = false}: Folder): Promise<Visit> {
	const own = await list(path);
	const inner = own.children.filter(({name, kind}) => kind !== 'file' && runFolderNames().includes(name));
	const roots = [own, ...await Promise.all(inner.map(async ({name}) => list(join(path, name))))]
		.filter(root => namesSaves(root));
	const saves = roots.flatMap(root => numberedSavesOf(root));
	const proven = await findRealSave(saves);
	const inside = (): Folder[] => foldersInside([...new Set([own, ...roots])], proven);
	if (proven !== undefined || (!isInside && roots.length > 0 && !await groupRuns(saves))) {
		return {run: {path, saves}, below: inside()};
	}

	if (isInside || holdsOneModel(path, own.children)) {
		// There may be thousands of folders such as samples/step_100, so only a few are looked into.
		const below = [...inside(), ...someOf(saves).map(save => ({path: save, isInside: true}))];
		return {wholeModel: isInside ? undefined : path, below};
	}

	const folders = own.children.filter(({name, kind}) => kind !== 'file' && !holdsNoRuns.test(name));
	const visits = await Promise.all(folders.map(async ({name, kind}): Promise<Visit> =>
		kind === 'directory' ? {below: [{path: join(path, name)}]} : followLink(join(path, name))));
	const hasModel = own.children.some(child => isModelFile(child));
	// A .bin is more often a dataset.
	const hasTensors = own.children.some(({name}) => mayBeSaveFile(name) && !name.endsWith('.bin'));
	return {
		loneModel: hasModel ? path : undefined,
		wholeModel: hasTensors && !hasModel ? path : undefined,
		below: visits.flatMap(({below}) => below),
		unlisted: visits.flatMap(({unlisted}) => unlisted ?? []),
	};
}

function numberedSavesOf({path, children}: Listed): string[] {
	const isNamed = (name: string): boolean => mayBeSaveFile(name) && parseSaveName(name).number !== undefined;
	const saves = children.filter(({name, kind}) => isNamed(name) || (kind !== 'file' && isNumberedSaveFolder(name)));
	return holdsNumberedSaves(path, saves) ? saves.map(({name}) => join(path, name)) : [];
}

/** The highest are tried first, since pruning may have left only a husk of an old save. */
const someOf = (saves: string[]): string[] => saves.toSorted(compareNaturally).slice(-foldersTried).toReversed();

async function findRealSave(saves: string[]): Promise<string | undefined> {
	for (const save of someOf(saves)) {
		// eslint-disable-next-line no-await-in-loop -- The first is nearly always enough.
		if (mayBeSaveFile(basename(save)) || await isSave(save, {mayBeClosed: true}).catch(() => false)) {
			return save;
		}
	}

	return undefined;
}

/** Whether folders that are named as saves hold runs instead, as in a sweep over the number of epochs. */
async function groupRuns(folders: string[]): Promise<boolean> {
	const areGroups = await pMap(someOf(folders), async path => {
		const {runs} = await walk([{path, isInside: true}], {budget: listingsPerTry, mayEnter: async () => true});
		// Within a save, a number is the save's own, or counts its ranks or models as in model_1.pt.
		const isOtherStep = (name: string): boolean => {
			const {kind, number} = parseSaveName(name);
			const isOwn = number === 0 || number === parseSaveName(basename(path)).number;
			return !isOwn && (kind === 'step' || !/^(?:model|weights|state)|rank/.test(name));
		};

		// A tracker makes a folder one save, as where DeepSpeed saves into a folder for each epoch.
		return runs.some(({saves}) => saves.some(save => isOtherStep(basename(save))))
			&& locateSave(path).format === undefined;
	}, {concurrency: 1});
	return areGroups.includes(true);
}

/** All but the run's own series, the parts of saves, and its twin. A link there leads to data or to a base model. */
function foldersInside(places: Listed[], save: string | undefined): Folder[] {
	const series = save && parseSaveName(basename(save)).series;
	const isOwn = (name: string): boolean => isPartName(name)
		|| (isNamedAsSave(name) && (series === undefined || [series, undefined].includes(parseSaveName(name).series)));
	const taken = new Set(places.flatMap(({path}) => [path, twinRunOf(path)]));
	return places
		.flatMap(({path, children}) => children
			.filter(({name, kind}) => kind === 'directory' && !holdsNoRuns.test(name) && !isOwn(name))
			.map(({name}) => ({path: join(path, name), isInside: true})))
		.filter(({path}) => !taken.has(path));
}

/** A link to a run is as good as the run. Any other may lead anywhere, and a broken one to an unmounted disk. */
async function followLink(path: string): Promise<Visit> {
	const stats = await statAsync(path).catch(() => undefined);
	if (!stats) {
		return {below: [], unlisted: [path]};
	}

	const isRun = async (): Promise<boolean> => list(path).then(listed => namesSaves(listed), () => false);
	return {below: stats.kind === 'directory' ? [{path, isLink: !await isRun()}] : []};
}
