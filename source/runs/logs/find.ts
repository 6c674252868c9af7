// Finds the logs that are a run's own. A wrong log would give its saves wrong scores, so in doubt it takes none.
import {getOrInsert} from '../../core/collections.js';
import {codeOf} from '../../core/errors.js';
import {compareNaturally} from '../../core/text.js';
import {holdsNumberedSaves, holdsSaves} from '../../saves/boundaries.js';
import {isNamedAsSave, runFolderNames} from '../../saves/names.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {describeFile, entriesIn, isDirectory, isFile, namesIn, realPath, unlessGoneSync} from '../../storage/files.js';
import {basename, dirname, join, relative, resolve} from '../../storage/location.js';
import {withOpenFile} from '../../storage/open-file.js';
import type {DirectoryEntry} from '../../storage/storage.js';
import {readEventFile} from './formats/event-file.js';
import {readSaveDirectory} from './formats/wandb-file.js';
import {isEvaluation} from './tags.js';

export type LogFile = {
	path: string;
	format: 'events' | 'json' | 'wandb';
	/** The path of its folder below the one that was searched. It may name a series of `add_scalars`. */
	folder: string;
	/** Lightning wrote it. */
	isLightning?: boolean;
	/** The folder above its own has event files too. */
	isNested?: boolean;
};

/** Each format's files run from oldest to newest. `problem` is a sentence. */
export type FoundLogs = {files: LogFile[]; problem?: string};

const outOfReach = new Set(['EACCES', 'EPERM', 'ENAMETOOLONG', 'unsupported-scheme', 'invalid-url']);
const deepest = 5;
/** The search gives up after this many folders, in case the run holds a dataset. */
const mostFolders = 500;
const levelsToWandb = 3;
const levelsToNeighbours = 3;
const bytesOfBeginning = 4 * 1024 * 1024;
const saveFolderName = /^(?:checkpoint|ckpt)s?$/;
const logFolderName = /^(?:(?:tb|tensorboard)(?:[-_]?logs?)?|logs?|runs)$/;
/** What a run's own pins, exports and evaluations are usually kept in. */
const derivedFolderName = /(?:^|[-_])(?:kept|held|exports?|exported|hf|merged|averages?|ema|evals?|samples)$/;
const jsonLogNames = new Set(['trainer_log.jsonl', 'logging.jsonl']);
const wandbFolderNames = ['wandb', '.wandb'];
const wandbRunName = /^(?:offline-)?run-(\d{8}_\d{6})-(.+)$/;

/** It remembers which run each W&B log belongs to, since one `wandb` folder may hold hundreds. */
export class LogFinder {
	private readonly saveDirectories = new Map<string, {version: string; directory?: string; isFinal: boolean}>();
	private readonly beginnings = new Map<string, boolean | undefined>();

	/** `saves` holds the paths of the run's saves, which are not searched. */
	find(root: string, named: string[] | undefined, saves: ReadonlySet<string>): FoundLogs {
		if (!named) {
			const usual = [...this.findInside(root, saves), ...findBeside(root)];
			const near = usual.some(({format}) => format !== 'wandb') ? [] : this.findAround(root);
			return {files: oldestFirst([...usual, ...near, ...this.findAbove(root)])};
		}

		const found = named.map(path => this.findNamed(path, root));
		const empty = named.find((_, index) => found[index]!.length === 0);
		const fault = empty !== undefined && isDirectory(empty) ? 'holds no log that ckptop reads' : 'does not exist';
		return {files: oldestFirst(found.flat()), problem: empty && `${empty} ${fault}.`};
	}

	private findNamed(path: string, root: string): LogFile[] {
		if (isFile(path)) {
			const isLightning = isFile(join(dirname(path), 'hparams.yaml'));
			return [{path, format: formatOf(basename(path)) ?? 'json', folder: '', isLightning}];
		}

		// A whole `wandb` folder may be named for the sake of the logs in it that are this run's.
		const files = search(path, () => true);
		const own = files.filter(file => file.format === 'wandb' && this.ownerOf(file.path, root) === 'this');
		return own.length > 0 ? files.filter(file => file.format !== 'wandb' || own.includes(file)) : files;
	}

	private findInside(root: string, saves: ReadonlySet<string>): LogFile[] {
		const mayHoldOwnLog = (folder: string): boolean =>
			!saves.has(folder) && !isNamedAsSave(basename(folder)) && !isRun(folder);
		const files = search(root, mayHoldOwnLog)
			.filter(({path, format}) => format !== 'wandb' || this.ownerOf(path, root) !== 'another');

		// Until the first save, a directory with several folders of logs may as well be a sweep.
		const tops = new Set(files.filter(({format}) => format !== 'wandb').map(({folder}) => folder.split('/')[0]));
		return saves.size === 0 && tops.size > 1 && !tops.has('') ? [] : files;
	}

	/** Where a plain loop logs, beside its folder of saves. That may as well be a project that runs share. */
	private findAround(root: string): LogFile[] {
		const home = dirname(root);
		const names = saveFolderName.test(basename(root)) ? namesIn(home) : [];
		if (names.length === 0) {
			return [];
		}

		const folders = names.filter(name => logFolderName.test(name)).map(name => join(home, name));
		const files = [
			...search(home, () => false),
			...folders.filter(folder => isDirectory(folder)).flatMap(folder => search(folder, path => !isRun(path))),
		].filter(({format}) => format === 'events');
		if (files.length === 0 || holdsAnotherRun(home, root)) {
			return [];
		}

		// Each start may have a folder. Those of one run take up where it was saved, and only its first begins anew.
		const starts = files.filter(({isNested, path}) => !isNested && !isEvaluation(basename(dirname(path))));
		const foldersOf = (some: LogFile[]): Set<string> => new Set(some.map(({path}) => dirname(path)));
		if (foldersOf(starts).size < 2) {
			return files;
		}

		const begun = foldersOf(starts.filter(({path}) => this.beginsAnew(path) === true));
		const known = foldersOf(starts.filter(({path}) => this.beginsAnew(path) !== undefined));
		return begun.size > 1 ? [] : files.filter(file => !starts.includes(file) || known.has(dirname(file.path)));
	}

	/** Whether an event file begins at the start of training. Undefined until it has logged enough to tell. */
	private beginsAnew(path: string): boolean | undefined {
		const answer = this.beginnings.get(path) ?? unlessGoneSync(() => readBeginning(path));
		this.beginnings.set(path, answer);
		return answer;
	}

	private findAbove(root: string): LogFile[] {
		// Each listing would be a request, and W&B writes its log on a disk.
		if (capabilitiesOf(root).isRemote) {
			return [];
		}

		const ancestors = Array.from({length: levelsToWandb}, (_, level) => resolve(root, '../'.repeat(level + 1)));
		const folders = [...new Set(ancestors)].flatMap(above => wandbFolderNames.map(name => join(above, name)));
		return folders.flatMap(folder => namesIn(folder).flatMap((name): LogFile[] => {
			const id = wandbRunName.exec(name)?.[2];
			const path = join(folder, name, `run-${id}.wandb`);
			// Lightning saves into PROJECT/ID/checkpoints.
			const isOwn = id !== undefined
				&& (root.endsWith(`/${id}/checkpoints`) || this.ownerOf(path, root) === 'this');
			return isOwn ? [{path, format: 'wandb', folder: ''}] : [];
		}));
	}

	/** Which run a W&B log names in its config. A relative path counts from the folder that holds `wandb`. */
	private ownerOf(path: string, root: string): 'this' | 'another' | undefined {
		try {
			const directory = this.saveDirectoryIn(path);
			if (directory === undefined) {
				return undefined;
			}

			const named = realPath(resolve(path, '../../..', directory));
			const realRoot = realPath(root);
			if (named === realRoot || runFolderNames().some(name => join(named, name) === realRoot)) {
				return 'this';
			}

			return isDirectory(named) ? 'another' : undefined;
		} catch (error) {
			// A colleague's log may be closed to us, or name a place that we cannot reach.
			if (outOfReach.has(codeOf(error) ?? '')) {
				return undefined;
			}

			throw error;
		}
	}

	private saveDirectoryIn(path: string): string | undefined {
		const known = this.saveDirectories.get(path);
		const file = known?.isFinal ? undefined : describeFile(path);
		if (!file || file.version === known?.version) {
			return known?.directory;
		}

		const read = withOpenFile(path, 'read', opened => readSaveDirectory(opened, file.size));
		this.saveDirectories.set(path, {...read, version: file.version});
		return read.directory;
	}
}

/** The places outside the run's directory where a trainer always logs. */
function findBeside(root: string): LogFile[] {
	const home = dirname(root);
	if (basename(root) === 'checkpoint') {
		// This is torchtitan's layout, with a folder for each start.
		return search(join(home, 'tb'), () => true);
	}

	if (basename(root) === 'checkpoints') {
		const isLightnings = /^version_\d+$/.test(basename(home)) || isFile(join(home, 'hparams.yaml'));
		const ofMegatronBridge = search(join(home, 'tb_logs'), () => false);
		return isLightnings ? search(home, folder => folder !== root && !isRun(folder)) : ofMegatronBridge;
	}

	if (basename(dirname(home)) !== 'checkpoints') {
		return [];
	}

	// This is verl's layout: checkpoints/PROJECT/EXPERIMENT.
	const top = dirname(dirname(home));
	const experiment = relative(dirname(home), root);
	const path = join(top, `${experiment}.jsonl`);
	const lines: LogFile[] = isFile(path) ? [{path, format: 'json', folder: ''}] : [];
	return [...search(join(top, 'tensorboard_log', experiment), () => false), ...lines];
}

/** Whether `home` has saves besides those in `root`, and besides what was made from them. */
function holdsAnotherRun(home: string, root: string): boolean {
	const queue = [{path: home, depth: 0}];
	for (const {path, depth} of queue) {
		const entries = namesIn(path).length > 0 ? entriesOf(path) : [];
		const others = entries.filter(({name}) => join(path, name) !== root && !derivedFolderName.test(name));
		if (holdsNumberedSaves(path, others)) {
			return true;
		}

		const folders = depth < levelsToNeighbours ? foldersAmong(others) : [];
		for (const name of folders.slice(0, mostFolders - queue.length)) {
			queue.push({path: join(path, name), depth: depth + 1});
		}
	}

	return false;
}

/** By the first tag that is logged twice: its first step is no further from 0 than from its second. */
function readBeginning(path: string): boolean | undefined {
	const firstSteps = new Map<string, number>();
	let isAnew: boolean | undefined;
	const scalar = (tag: string, step: number): void => {
		const first = getOrInsert(firstSteps, tag, () => step);
		isAnew ??= step > first ? first <= step - first : undefined;
	};

	const size = Math.min(describeFile(path)?.size ?? 0, bytesOfBeginning);
	withOpenFile(path, 'read', file => {
		readEventFile(file, size, {offset: 0, axis: 'step'}, {scalar, purge: () => undefined});
	});
	return isAnew ?? (size === bytesOfBeginning ? true : undefined);
}

function formatOf(name: string): LogFile['format'] | undefined {
	if (name.includes('tfevents.') && !name.startsWith('.')) {
		return 'events';
	}

	return /^run-.+\.wandb$/.test(name) ? 'wandb' : (jsonLogNames.has(name) ? 'json' : undefined);
}

const entriesOf = (folder: string): DirectoryEntry[] => unlessGoneSync(() => entriesIn(folder)) ?? [];

/** A folder that we may not list is not known to hold a log, as `lost+found` does not. */
function isRun(folder: string): boolean {
	const holdsOwnSaves = (path: string): boolean => namesIn(path).length > 0 && holdsSaves(path, entriesOf(path));
	const names = namesIn(folder);
	return holdsOwnSaves(folder) || runFolderNames().some(name => names.includes(name));
}

/** The logs in a folder, and in those below it that `mayEnter` allows. Links to folders are not followed. */
function search(top: string, mayEnter: (folder: string) => boolean): LogFile[] {
	const files: LogFile[] = [];
	const queue = [{path: top, depth: 0, isNested: false}];
	for (const {path, depth, isNested} of queue) {
		const entries = depth === 0 || namesIn(path).length > 0 ? entriesOf(path) : [];
		const isLightning = entries.some(({name}) => name === 'hparams.yaml');
		const folder = relative(top, path);
		const logs = entries.flatMap(({name, kind}): LogFile[] => {
			const format = kind === 'directory' ? undefined : formatOf(name);
			return format ? [{path: join(path, name), format, folder, isLightning, isNested}] : [];
		});
		files.push(...logs);

		// The folder of a W&B run holds copies of the event files that it was told to sync.
		const isEnd = depth === deepest || logs.some(({format}) => format === 'wandb');
		const hasEvents = logs.some(({format}) => format === 'events');
		for (const name of isEnd ? [] : foldersAmong(entries)) {
			if (queue.length < mostFolders && mayEnter(join(path, name))) {
				queue.push({path: join(path, name), depth: depth + 1, isNested: hasEvents});
			}
		}
	}

	return files;
}

/** Where each rank has a folder, only the last is taken: in a pipeline, that rank has the loss. */
function foldersAmong(entries: DirectoryEntry[]): string[] {
	const names = entries
		.filter(({name, kind}) => kind === 'directory' && (!name.startsWith('.') || wandbFolderNames.includes(name)))
		.map(({name}) => name).toSorted(compareNaturally);
	const ranks = names.filter(name => /^rank_\d+$/.test(name));
	return names.filter(name => !ranks.includes(name) || name === ranks.at(-1));
}

/** By the time in their names, which no copy changes. */
function oldestFirst(files: LogFile[]): LogFile[] {
	const startOf = ({path, format}: LogFile): string => format === 'wandb'
		? wandbRunName.exec(basename(dirname(path)))?.[1] ?? ''
		: basename(path).replace(/^.*?tfevents\./, '');
	const once = new Map(files.map(file => [file.path, file]));
	return [...once.values()].toSorted((a, b) => compareNaturally(startOf(a), startOf(b)));
}
