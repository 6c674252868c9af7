// Finds the logs that are a run's own. A wrong log would give its saves wrong scores, so in doubt it takes none.
import {codeOf} from '../../core/errors.js';
import {compareNaturally} from '../../core/text.js';
import {holdsSaves} from '../../saves/boundaries.js';
import {isNamedAsSave, runFolderNames} from '../../saves/names.js';
import {capabilitiesOf} from '../../storage/back-ends.js';
import {describeFile, entriesIn, isDirectory, isFile, namesIn, realPath, unlessGoneSync} from '../../storage/files.js';
import {basename, dirname, join, relative, resolve} from '../../storage/location.js';
import {withOpenFile} from '../../storage/open-file.js';
import type {DirectoryEntry} from '../../storage/storage.js';
import {readSaveDirectory} from './formats/wandb-file.js';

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
const jsonLogNames = new Set(['trainer_log.jsonl', 'logging.jsonl']);
const wandbFolderNames = ['wandb', '.wandb'];
const wandbRunName = /^(?:offline-)?run-(\d{8}_\d{6})-(.+)$/;

/** It remembers which run each W&B log belongs to, since one `wandb` folder may hold hundreds. */
export class LogFinder {
	private readonly saveDirectories = new Map<string, {version: string; directory?: string; isFinal: boolean}>();

	/** `saves` holds the paths of the run's saves, which are not searched. */
	find(root: string, named: string[] | undefined, saves: ReadonlySet<string>): FoundLogs {
		if (!named) {
			return {
				files: oldestFirst([
					...this.findInside(root, saves),
					...findBeside(root),
					...this.findAbove(root),
				]),
			};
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
