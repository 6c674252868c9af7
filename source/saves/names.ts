// What the names in a run's directory say. Nothing here touches a file, so it is cheap for thousands of saves.
import {getOrInsert, groupBy} from '../core/collections.js';
import {type FileRole, roleBy} from '../formats/roles.js';
import {basename, dirname} from '../storage/location.js';
import {groupRankFiles, rankInName, withoutRank} from '../formats/hf/files.js';
import {finalNameOf, ofAllTrainers, trackerRules, trainers} from './table.js';
import {isMilestoneName, numberByConvention} from './trainers/plain.js';

export type SaveName = {
	/**
	- `step`: the number is a training step.
	- `counter`: the number counts saves, as accelerate's does.
	- `numbered`: the name does not say that its number is a step, as with `ckpt_7.pt` or `epoch=3.ckpt`.
	- `staging`: the trainer will rename it once it is whole.
	- `other`: it has no number, and is a save only if its contents say so.
	*/
	kind: 'step' | 'counter' | 'numbered' | 'staging' | 'other';
	number: number | undefined;
	/** The name with `#` for each number that changes from save to save, such as `checkpoint-#`. */
	series: string | undefined;
	/** Whether a trainer names its saves exactly so. A copy with a prefix or a suffix is not exact. */
	isExact: boolean;
};

const tensorFileExtension = /\.(?:pt|pth|ckpt|bin|safetensors|pt\.tar|pth\.tar)$/;
// The numbers that change from save to save: counts of steps or epochs, and metrics.
const counted = /(?<=(?<![a-z])(?:step|micro|iter|iteration|epoch|ep)[-_.=]?)\d+/gi;
const measured = /(?<==|(?:loss|acc|accuracy|ppl|score)[-_]?)(?:-?\d+(?:\.\d+)?(?:e[-+]\d+)?|(?<==)(?:nan|inf))/gi;
// Lightning adds a version where a name is taken.
const lightningVersion = /-v\d+(?=\.ckpt$)/;

export function parseSaveName(name: string): SaveName {
	const finalName = finalNameOf(name);
	const stem = withoutRank(finalName);
	const namers = trainers
		.filter(({saveName}) => saveName.test(finalName) || (stem !== finalName && saveName.test(stem)));
	const parsed = namers.map(({saveName}) => numberByGroup(saveName, finalName)).find(Boolean);
	const {kind, number = Number.NaN} = parsed ?? numberByConvention(stem) ?? {};
	if (kind === undefined || !Number.isSafeInteger(number)) {
		return {kind: 'other', number: undefined, series: undefined, isExact: false};
	}

	const series = seriesOf(parsed?.pattern ?? finalName, number);
	return {kind: finalName === name ? kind : 'staging', number, series, isExact: namers.length > 0};
}

const withIndices = new WeakMap<RegExp, RegExp>();

/** The number that a group of a trainer's `saveName` captures, and the name with `#` in its place. */
function numberByGroup(saveName: RegExp, name: string) {
	const match = getOrInsert(withIndices, saveName, () => new RegExp(saveName, 'd')).exec(name);
	const groups = match?.indices?.groups ?? {};
	const kind = (['step', 'counter', 'numbered'] as const).find(candidate => groups[candidate]);
	const [start, end] = kind ? groups[kind]! : [];
	const pattern = `${name.slice(0, start)}#${name.slice(end)}`;
	return kind && {kind, number: Number(name.slice(start, end)), pattern};
}

export function stepFromName(name: string): number | undefined {
	const {kind, number} = parseSaveName(finalNameOf(name));
	return kind === 'step' ? number : undefined;
}

/** The step in the name of the save that a directory is, or is a part of. */
export function stepFromDirectory(directory: string): number | undefined {
	const name = basename(directory);
	return stepFromName(basename(enclosingSave(directory)))
		?? stepFromName(name)
		?? (isSavePart(name) ? stepFromDirectory(dirname(directory)) : undefined);
}

/** Whether a trainer gives a save's directory exactly this name. `model_7` may as well be a run of a sweep. */
export const isNumberedSaveFolder = (name: string): boolean =>
	parseSaveName(name).isExact && !/^model[-_.]?\d+$/.test(name);

/** Whether a directory's name alone says that it is a save, so that a lone tensor file in it is the model. */
export const isNamedAsSave = (name: string): boolean => isNumberedSaveFolder(name) || isMilestoneName(name);

/** Whether a folder is one that trainers put between a save's directory and its data, such as verl's `actor`. */
export function isSavePart(name: string): boolean {
	return trainers.some(({modelFolders = [], weightsFolders = [], folders = []}) =>
		modelFolders.includes(name) || weightsFolders.includes(name) || roleBy(folders, name) === 'weights');
}

/** The folders of an output directory in which trainers put their saves, such as `checkpoints`. */
export const runFolderNames = (): string[] => ofAllTrainers(({runFolders}) => runFolders);

/** Other numbers stay, since they tell series apart: `llama2_step_5.pt` and `llama3_step_5.pt`. */
function seriesOf(name: string, number: number): string {
	const series = name.replace(lightningVersion, '').replaceAll(measured, '#').replaceAll(counted, '#');
	return series.includes('#') ? series : series.replace(new RegExp(String.raw`(?<!\d)0*${number}(?!\d)`), '#');
}

export const isTrackerName = (name: string): boolean => trackerRules().some(({file}) => file === name);

// An output directory may hold the parts of one final model, and none of those is a save by itself.
const partOfModel = /^(?:optim|scheduler|scaler|rng_state|training_args|latest_train_state\.)|-\d+-of-\d+\./;

/** Whether a file in a run's directory could be a save. It may still belong to another: see `groupSaveFiles`. */
export function mayBeSaveFile(name: string): boolean {
	if (!tensorFileExtension.test(name.replace(/\.te?mp$/, '')) || partOfModel.test(name)) {
		return false;
	}

	// A rank's file is part of the directory around it, unless its name also says which save it is of.
	const stem = withoutRank(name);
	return stem === name
		|| stepFromName(name) !== undefined
		|| [name, stem, stem.split('.')[0]!].some(each => isNamedAsSave(each));
}

// The folders that diffusers, sentence-transformers and PEFT make for the parts of a run's final model.
const modelPart = /^(?:ref|vae|unet|transformer|controlnet|safety_checker|(?:text|image)_encoder)(?:_\d)?$/;
const sentenceModule = /^\d_[A-Z]\w+$/;

/** Whether a folder in a run's directory holds only a part of a model, and so is no save. */
export const isModelPart = (name: string): boolean => modelPart.test(name) || sentenceModule.test(name);

const stateWords = new Map<string, FileRole>([
	['opt', 'optimizer'],
	['optim', 'optimizer'],
	['optimizer', 'optimizer'],
	['sched', 'scheduler'],
	['scheduler', 'scheduler'],
	['rng', 'rng'],
	['dataloader', 'dataloader'],
	['scaler', 'trainer-state'],
	['meta', 'trainer-state'],
	['trainerstate', 'trainer-state'],
]);
const fillerWord = /^(?:model|weights|ckpt|checkpoint|state|states|dict|lr|pt|pth|tar|bin|pkl|safetensors|json)$/;
const derivedWord = /^(?:ema|swa|avg|average|teacher|best|final|last|keep|kept|old|bak|backup|copy|export|merged|hf)$/i;

// Anywhere else in a name, `adam` more often tells one experiment's weights from another's.
const adamState = /^adamw?(?=(?:[-_.](?:state|step|iter|epoch))*[-_.]?\d+\.pth?$)/;

/** It leaves out a rank, and takes `training_state` for one word, since neither half says enough alone. */
function wordsOf(name: string): string[] {
	const joined = name.replace(/rank[-_]?\d+/, '').replace(/train(?:ing|er)[-_]state/, 'trainerstate');
	return joined.replace(adamState, 'optimizer').match(/\p{L}+|\d+/gu) ?? [];
}

/** Whether a word such as `ema` or `best` marks a name as that of a copy or of a second model. */
export const isDerived = (name: string): boolean => wordsOf(name).some(word => derivedWord.test(word));

/** The training state that a file beside the weights holds, going by a word in its name such as `opt`. */
export function companionRole(name: string): FileRole | undefined {
	const role = wordsOf(name).map(word => stateWords.get(word)).findLast(found => found !== undefined);
	const isPickled = tensorFileExtension.test(name) || /\.(?:pkl|opt|optim|optimizer)$/.test(name);
	return isPickled || (role === 'trainer-state' && name.endsWith('.json')) ? role : undefined;
}

/** What the files of one save have in common: `step 4` for both `model_step_4.pt` and `opt_step_4.pt`. */
function sharedWords(name: string): string {
	return wordsOf(name).filter(word => !stateWords.has(word) && !fillerWord.test(word)).join(' ');
}

let lastGrouping: {listing: string; groups: ReadonlyMap<string, string[]>} | undefined;

/**
Finds the saves that are several files side by side. It maps each weights file to the others of its save.
Verifying one save asks this of its run's listing several times, so the last answer is kept.
*/
export function groupSaveFiles(names: string[]): ReadonlyMap<string, string[]> {
	const listing = names.join('/');
	if (lastGrouping?.listing !== listing) {
		lastGrouping = {listing, groups: groupAnew(names)};
	}

	return lastGrouping.groups;
}

function groupAnew(names: string[]): Map<string, string[]> {
	const companions = new Set(names.filter(name => name.includes('.') && companionRole(name) !== undefined));
	const isWeights = (name: string): boolean => !companions.has(name) && mayBeSaveFile(name);
	const ranks = groupRankFiles(names.filter(name => rankInName.test(name) && isWeights(name)));
	if (companions.size === 0) {
		return ranks;
	}

	// Sorted, so that model_4.pt gets the optimizer and its export model_4.safetensors does not.
	const laterRanks = new Set([...ranks.values()].flat());
	const weights = names.filter(name => isWeights(name) && !laterRanks.has(name)).toSorted();
	const byWords = groupBy(weights, sharedWords);
	const originals = weights.filter(name => !isDerived(name));
	const byWordsAfterFirst = groupBy(originals, name => sharedWords(name).replace(/^\S+ /, ''));
	const ownerOf = (companion: string): string | undefined => {
		const words = sharedWords(companion);
		// The weights may be named for the model, as gpt_4.pt is beside optimizer_4.pt. But OPT is also a model's name.
		const named = /^(?:optim|sched)/.test(companion) ? byWordsAfterFirst.get(words) : undefined;
		return words === '' ? undefined : byWords.get(words)?.[0] ?? (named?.length === 1 ? named[0] : undefined);
	};

	const groups = groupBy([...companions].toSorted(), ownerOf);
	groups.delete(undefined);
	for (const [first, others] of ranks) {
		groups.set(first, [...others, ...groups.get(first) ?? []]);
	}

	return groups as Map<string, string[]>;
}

/**
The series in a run's directory that a trainer wrote, as opposed to copies, exports and second models.
More than one means that names cannot tell which of them is the run's own.
*/
export function trainerSeries(names: string[]): string[] {
	const companions = new Set([...groupSaveFiles(names).values()].flat());
	const saves = names.filter(name => !companions.has(name)).map(name => ({name, ...parseSaveName(name)}))
		.filter(({kind}) => kind !== 'staging');
	const exact = saves.filter(({isExact}) => isExact);
	// A loop may put its model's name first, as in gpt_step_100.pt.
	const prefixed = saves.filter(({name, series}) =>
		mayBeSaveFile(name) && /#\.[a-z.]+$/.test(withoutRank(series ?? '')) && !isDerived(name));
	return [...new Set((exact.length > 0 ? exact : prefixed).flatMap(({series}) => series ?? []))];
}

/** Whether a name is one that a loop might give to a save's directory, with its model's name first: `gpt_step_100`. */
export function isPrefixedDirectoryName(name: string): boolean {
	return /^[^=]+[-_](?:step|iter)[-_]?\d+$/.test(name) && !isDerived(name) && !parseSaveName(name).isExact;
}

/** The whole save that `source` is a part of, such as the step around verl's `actor`, or else `source` itself. */
export function enclosingSave(source: string): string {
	const nesting = trainers.flatMap(({nestings = []}) => nestings).find(pattern => pattern.test(source));
	return nesting ? enclosingSave(source.replace(nesting, '')) : source;
}
