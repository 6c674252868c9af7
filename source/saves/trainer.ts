// What a file in trainers/ says about a trainer. Only `name`, `label`, `saveName` and `resume` are required.
import type {Value} from '../formats/codecs/pickle/values.js';
import type {OpenCheckpoint} from '../formats/format.js';
import type {CheckpointBuilder} from '../formats/reading/builder.js';
import type {FileRule, FileRole} from '../formats/roles.js';
import type {ResumeFacts, SaveToResume} from './resume-facts.js';

/** A file in a run's directory that says which save to resume from. */
export type TrackerRule = {
	file: string;
	/** The names that the save may have, given the file's text. */
	saveNames: (text: string) => string[];
};

/** Whether a save has a file whose relative name matches. */
export type HasFile = (name: RegExp) => boolean;

export type SaveFacts = {
	path: string;
	/** Its entries, and those of its folders. Empty for a save that is a file. */
	names: string[];
	/** The first bytes of one of its files as Latin-1, or for `''` of the save itself. Empty if there is none. */
	headOf: (name: string) => string;
};

export type Trainer = {
	name: string;
	/** What users call it. */
	label: string;
	/**
	Matches exactly the names that it gives to saves. A group says what the number is: `step`, `counter` (of saves) or
	`numbered` (anything else, such as an epoch). Without a group, the words in the name say it.
	*/
	saveName: RegExp;
	/** The folders of its output directory in which it puts its saves. */
	runFolders?: string[];
	/** How the names of its saves end, where users choose the rest. */
	saveSuffix?: string;
	/** Matches a file's relative name that shows this trainer at work, however the save has been renamed. */
	signature?: RegExp;
	/** Whether a save is its own, where that takes more than the names of the files. */
	recognises?: (save: SaveFacts) => boolean;
	/** Set where other trainers use the same names, so that a name alone does not identify this one. */
	sharesNames?: boolean;
	/** Set if its saves have the weights at the top, under the names that `save_pretrained` gives them. */
	savesModelDirectory?: boolean;
	/** Set where this is a convention that anyone's code may follow, so that its files may be in any format. */
	isConvention?: boolean;
	/** Its own files, in a save or in a folder of one. The files of a format and of a model are known without it. */
	files?: FileRule[];
	/** Names that a user's own files may have too. They count only in its own saves, if written with the weights. */
	filesIfWrittenTogether?: FileRule[];
	/** The folders that it makes in a save, each with the role of the tensors in it. */
	folders?: FileRule[];
	/** Folders whose contents a library names as it likes. Every file below one has the folder's role. */
	opaqueFolders?: FileRule[];
	/** Whether a folder holds one of the save's models, where its name alone does not say. */
	isModelFolder?: (folder: {name: string; inFolder: string[]; inSave: string[]; hasOwnWeights: boolean}) => boolean;
	/** The folders of a save that each hold one of its models. It cannot resume without the first. */
	modelFolders?: string[];
	/** Matches the file that holds the weights, where it has a name of its own for that. */
	weightsFile?: RegExp;
	/** Set if it pickles whole modules, and not their state dicts. */
	savesModules?: boolean;
	/** Whether a save's tensors have names of its own, which no mapping takes to those of transformers. */
	hasOwnNames?: (checkpoint: OpenCheckpoint) => boolean;
	/** The folders in which to look for the weights, in order. */
	weightsFolders?: string[];
	/** Each matches the end of the path of a folder that is only a part of a save. */
	nestings?: RegExp[];
	/** A file outside the save that it reads on resuming, and that it may replace with the next save's. */
	sharedFile?: {
		pathOf: (save: string) => string;
		role: FileRole;
		/** Whether what the file holds now is of this save. By default it is. */
		isOf?: (save: string, file: string) => boolean;
	};
	/** Where it may keep a second model's saves, under the same names as those in `run`. It resumes from both. */
	twinRunOf?: (run: string) => string | undefined;
	/** Files without which it does not take a directory for a save. */
	markers?: string[];
	/** What it writes last. Copies often lack this file, so its absence only suggests that the save is under way. */
	lastFile?: {name: string; when?: RegExp};
	/** A file that it removes once the save is whole. */
	unfinishedFlag?: string;
	/** Matches all that its rotation leaves of an old save. */
	leftovers?: RegExp;
	trackers?: TrackerRule[];
	/** What it needs for resuming, besides weights and optimizer state, that a save lacks. */
	missingForResume?: (has: HasFile) => string[];
	/** Reads the step and the loss that it keeps beside a checkpoint's data, and reports damage to that record. */
	readProgress?: (builder: CheckpointBuilder, checkpoint: OpenCheckpoint, names: string[]) => SavedProgress;
	/** Whether its records name saves that it means to keep, such as its best. */
	namesSavesToKeep?: boolean;
	/** Reads what it recorded in a save, and throws if that is damaged. `state` spares parsing the pickle again. */
	readRecord?: (save: string, state?: SavedState) => TrainerRecord | undefined;
	/** Reads its log of the run, up to a save. */
	readCurves?: (save: string) => Curves;
	/** In place of `readCurves`, for a log that may be too long to hold. A step may come again after a restart. */
	scanCurves?: (save: string, onPoint: OnPoint) => void;
	/** The file that holds the curves, if it is there. */
	logFile?: (save: string) => string | undefined;
	/** The marks of the first `rows` rows of the log in a save, for each count that the log reaches. */
	readLogMarks?: (save: string, rows: Set<number>) => LogMark[];
	/** A message for users, if its log is there but `readCurves` cannot read it. */
	whyLogUnread?: (save: string) => string | undefined;
	/** How it resumes from a save. Whether the tensors fit the new number of ranks is the format's concern. */
	resume: (save: SaveToResume) => ResumeFacts;
	/** The name that it gives to the save of a step. */
	nameFor?: (step: number) => string;
	/** Why it could not load a save at this path, as a sentence. `names` are those of the save's files. */
	whyUnloadableAt?: (path: string, save: {step: number | undefined; names: string[]}) => string | undefined;
	/** Set if it records the step nowhere but in a save's name. */
	takesStepFromName?: boolean;
	/** Whether a save holds its training state, where any loop may use the same names for saves. */
	holdsOwnState?: (checkpoint: OpenCheckpoint, names: string[]) => boolean;
	/** Set if it resumes only from the directory into which it goes on saving, and which it rotates. */
	resumesInPlace?: boolean;
	/** Whether its search for the newest save passes over an unfinished one with these files. */
	passesOver?: (names: string[]) => boolean;
};

export type SavedProgress = Partial<Pick<OpenCheckpoint, 'step' | 'loss'>>;

/** The plain values of a saved state dict. */
export type SavedState = {
	root: Value;
	/** A Python number, or the value of a tensor with one element. Undefined unless it is finite. */
	numberOf: (value: Value | undefined) => number | undefined;
};

/** What a trainer recorded in one save. */
export type TrainerRecord = {
	/** The values that were measured on this save's weights, by the trainer's names for them. */
	metrics: Record<string, number>;
	/** The metric by which the trainer picks its best save. `mode` is absent where its direction cannot be known. */
	monitor?: {name: string; mode?: 'min' | 'max'};
	/** The saves that the trainer means to keep, by name. */
	keeps: NamedSave[];
	/** Whether training had reached its end. Absent where the trainer does not say. */
	isFinished?: boolean;
	epoch?: number;
	/** The step at which training is to end. */
	plannedSteps?: number;
	/** The save's place on the axis of a log that counts batches, or samples, and not steps. */
	batches?: number;
	samples?: number;
	/** Equal in all saves of one run. Two ids can be compared only if their bases are equal. */
	runId?: {basis: string; id: string};
	/** The run's settings, without paths and whatever else changes with each start. */
	hyperparameters?: Hyperparameters;
	logMark?: LogMark;
	/** Set if a record or log is there but cannot be parsed, so that the save may have scores that are not known. */
	unparsed?: string;
};

export type Hyperparameters = Record<string, string | number | boolean>;

/** Stands for the whole log in a save. A later save of the same attempt has a log that begins with those rows. */
export type LogMark = {rows: number; digest: string};

/** `reason` is a clause, such as `Lightning names it as its best`. */
export type NamedSave = {name: string; reason: string};

/** Logged values by name, such as `loss`, `grad_norm` and `learning_rate`, in order of step. */
export type Curves = Record<string, Array<[step: number, value: number]>>;

export type OnPoint = (name: string, step: number, value: number) => void;
