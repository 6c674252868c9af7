// A hand-written loop. It follows conventions only, so its names and records are known by the words in them.
import {lookUp} from '../../formats/codecs/pickle/values.js';
import {isDirectory, listDirectory, isFile} from '../../storage/files.js';
import {basename, join} from '../../storage/location.js';
import {loneEntry, emaFile} from '../../formats/hf/files.js';
import type {SavedState, TrainerRecord, Trainer} from '../trainer.js';
import {readSavedState} from '../saved-state.js';
import {metricsInName, scalarMetrics, hyperparametersIn, measuredMembers} from '../records.js';
import {asRecord, readJson} from '../../formats/codecs/json.js';

const plainWord = '(?:ckpt|checkpoint|model|weights|state|snapshot)';
const plainUnit = '(?:global_step|step|iter|iteration|it|epoch|ep)';
const plainNumber = String.raw`${plainUnit}[-_.=]?\d+`;
const plainStem = String.raw`(?:${plainWord}[-_.]?\d+|(?:${plainWord}[-_.])?${plainNumber}(?:[-_.]${plainNumber})?)`;
const pickledPerRank = String.raw`(?:[-_]?(?:(?:dp)?rank)?[-_]?\d+)?\.(?:pt|pth|bin|pkl)`;
// JSON counts as state only if it names a rank, since dataloader.json may well be the user's settings.
const perRank = String.raw`(?:${pickledPerRank}|[-_]?(?:dp)?rank[-_]?\d+\.json)$`;

/** Its rules also apply to every other trainer's saves, since users add such files to those. */
export const plainLoop: Trainer = {
	name: 'plain',
	label: 'a plain training loop',
	saveName: new RegExp(String.raw`^${plainStem}(?:\.(?:pt|pth|ckpt|bin|safetensors|pt\.tar|pth\.tar))?$`),
	sharesNames: true,
	isConvention: true,
	files: [
		[/^optim(?:izer)?\.(?:pt|pth|bin|safetensors)$/, 'optimizer'],
		[new RegExp(`^(?:lr_)?scheduler(?:_state)?${perRank}`), 'scheduler'],
		[new RegExp(`^rng(?:_states?)?${perRank}`), 'rng'],
		[new RegExp(`^(?:(?:train|val|valid)_)?(?:data_?loader|energon)(?:_state)?${perRank}`), 'dataloader'],
		[/^(?:training_state\.json|(?:grad_)?scaler\.pt)$/, 'trainer-state'],
	],
	folders: [
		[/^(?:optimizer|optim)$/, 'optimizer'],
		[/^(?:(?:train|val|valid)_)?(?:data_?loader|energon)(?:_state)?$/, 'dataloader'],
	],
	filesIfWrittenTogether: [[emaFile, 'weights'], [/^metrics\.json$/, 'trainer-state']],
	isModelFolder: ({name, hasOwnWeights}) => !hasOwnWeights && /^(?:model|weights|sharded|dcp)$/.test(name),
	weightsFolders: ['weights', 'model', 'sharded', 'dcp'],
	nestings: [/(?<=\/(?:global_step_|step[-_]?|checkpoint[-_])\d+)\/(?:model|weights|sharded|dcp)$/],
	readRecord: readPlainRecord,
	resume: ({path}) => ({notes: [`Load ${path} in the training script, which decides what is restored.`]}),
};

const stepInName = /(?<![a-z])(?:step|micro|iter)[-_=]?(\d+)/i;
// With an underscore, as in checkpoint_7, the number more often counts saves.
const checkpointInName = /(?<![a-z])checkpoint[-=]?(\d+)/i;
// A number that follows a word such as `ckpt`, and is not a size as in `model-7b`.
const ordinal = /(?<![a-z])(?:epoch|ep|iteration|it|ckpt|checkpoint|model|weights|snapshot)[-_.=]?(\d+)(?![a-z\d])/i;
const lastNumberOfFile = /(?:^|[-_.])(\d+)\.(?:pt|pth|ckpt|pt\.tar|pth\.tar)$/;

/** The number in a name that no trainer explains, such as that of a copy: `checkpoint-12-hf`. */
export function numberByConvention(name: string): {kind: 'step' | 'numbered'; number: number} | undefined {
	const step = stepInName.exec(name) ?? checkpointInName.exec(name);
	const match = step ?? ordinal.exec(name) ?? lastNumberOfFile.exec(name);
	// Nobody pads a count of epochs to six digits.
	const isStep = step !== null || /^0\d{5}/.test(match?.[1] ?? '');
	return match ? {kind: isStep ? 'step' : 'numbered', number: Number(match[1])} : undefined;
}

/** Whether a name is one that loops give to a save outside their series. */
export const isMilestoneName = (name: string): boolean =>
	/^(?:(?:model|ckpt|checkpoint)[-_])?(?:best|final|last|latest)(?:[-_](?:model|ckpt|checkpoint))?$/.test(name);

const settingsKeys = ['model_args', 'args', 'cfg', 'config', 'hparams', 'hyperparameters'];

function readPlainRecord(save: string, state = readLoneFile(save)): TrainerRecord {
	const file = join(save, 'metrics.json');
	const listed = isDirectory(save) && isFile(file) ? Object.entries(asRecord(readJson(file))) : [];
	const metrics = {...metricsInName(basename(save)), ...measuredMembers(listed), ...state && scalarMetrics(state)};
	const settings = settingsKeys.map(key => hyperparametersIn(lookUp(state?.root, key)));
	return {
		metrics,
		keeps: [],
		epoch: state?.numberOf(lookUp(state.root, 'epoch')),
		hyperparameters: Object.fromEntries(settings.flatMap(each => Object.entries(each))),
	};
}

function readLoneFile(save: string): SavedState | undefined {
	const entry = isDirectory(save) ? loneEntry(listDirectory(save)) : '';
	const file = entry === undefined ? undefined : join(save, entry);
	return file !== undefined && /\.(?:pt|pth|bin|ckpt|tar)$/.test(file) ? readSavedState(file) : undefined;
}
