// Lightning. Its scores are in each ModelCheckpoint callback's state, in a save's name, and in CSVLogger's metrics.csv.
import {pythonString} from '../../core/text.js';
import {unlessDamaged} from '../../core/errors.js';
import {type Dict, asDict, lookUp} from '../../formats/codecs/pickle/values.js';
import {exists, isDirectory, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import type {Curves, NamedSave, SavedState, TrainerRecord, Trainer} from '../trainer.js';
import {
	type Table, curvesInTable, finiteMembers, hyperparametersIn, metricsInName, readTable, recordedName, renameCurves,
	scalarMetrics,
} from '../records.js';
import {readSavedState} from '../saved-state.js';

export const lightning: Trainer = {
	name: 'lightning',
	label: 'Lightning',
	saveName: /^(?:epoch|step)=\d+(?:[-_][A-Za-z][\w/]*=(?:-?\d+(?:\.\d+)?(?:e[-+]\d+)?|nan|inf))*(?:-v\d+)?\.ckpt$/,
	runFolders: ['checkpoints'],
	saveSuffix: '.ckpt',
	signature: /^meta\.pt$/,
	files: [[/^(?:meta\.pt|zero_to_(?:fp32|torch)\.py)$/, 'trainer-state']],
	lastFile: {name: 'meta.pt', when: /\.distcp$/},
	namesSavesToKeep: true,
	readRecord: readLightningRecord,
	readCurves: readLightningCurves,
	logFile: save => tableOf(save).file,
	whyLogUnread: whyLightningLogUnread,
	resume: ({path}) => ({
		flags: ['--ckpt_path', path],
		python: `trainer.fit(model, ckpt_path=${pythonString(path)})`,
		notes: ['The flag is that of LightningCLI\'s fit. Any other script needs the line of Python.'],
	}),
};

/** `key` reads like `ModelCheckpoint{'monitor': 'val_loss', 'mode': 'min', …}`. */
type Callback = {key: string; state: Dict};

function readLightningRecord(save: string, known?: SavedState): TrainerRecord | undefined {
	const saved = isDirectory(save) ? readSavedState(stateFileIn(save)) : known ?? readSavedState(save);
	if (!saved) {
		return undefined;
	}

	const {root, numberOf} = saved;
	const callbacks = [...asDict(lookUp(root, 'callbacks')) ?? []]
		.map(([key, state]) => ({key: typeof key === 'string' ? key : '', state: asDict(state)}))
		.filter((callback): callback is Callback => callback.state?.has('best_model_path') === true);
	const monitors = callbacks.flatMap(callback => monitorOf(callback) ?? []);

	const progress = progressOf(saved);
	const isScored = monitors.length > 0 && !progress.isBeforeValidation
		&& callbacks.every(callback => !monitorOf(callback) || scoreIn(callback, save, saved) !== undefined);
	const unparsed = isScored ? undefined : whyLightningLogUnread(save);
	const log = isOfEarlierAttempt(save) ? {} : readCsv(save);

	// `current_score` is not used: in last.ckpt it is that of whichever save last entered the top k.
	const ranked = callbacks.flatMap(callback => {
		const [monitor, score] = [monitorOf(callback), scoreIn(callback, save, saved)];
		return monitor && score !== undefined ? [[monitor.name, score] as const] : [];
	});
	const named = Object.entries(metricsInName(basename(save)))
		.filter(([name, value]) => value !== 0 || !isPlaceholder(name, progress, log));
	const remembered = [...named, ...ranked].filter(([name, value]) => !isStale(name, value, progress, log));
	return {
		metrics: {...scalarMetrics(saved), ...Object.fromEntries(remembered), ...loggedAt(log, progress.logStep)},
		monitor: monitors[0],
		keeps: callbacks.flatMap(callback => keptBy(callback)),
		epoch: numberOf(lookUp(root, 'epoch')),
		batches: progress.logStep,
		hyperparameters: hyperparametersIn(lookUp(root, 'hyper_parameters')),
		...unparsed !== undefined && {unparsed},
	};
}

type LoopProgress = {
	globalStep: number;
	/** Where the save lies on the logger's axis, which counts a batch once however many optimizers step in it. */
	logStep: number;
	hasValidated: boolean;
	/** Whether it was made at the end of a batch, and so before any validation of its weights. */
	isBeforeValidation: boolean;
	isInFirstEpoch: boolean;
};

function progressOf({root, numberOf}: SavedState): LoopProgress {
	const total = (tracker: string, stage: string) =>
		numberOf(lookUp(root, 'loops', 'fit_loop', `epoch_loop.${tracker}`, 'total', stage));
	const globalStep = numberOf(lookUp(root, 'global_step')) ?? 0;
	const batches = total('batch_progress', 'processed') ?? 0;
	const isManual = (total('manual_optimization.optim_step_progress', 'completed') ?? 0) > 0;
	return {
		globalStep,
		logStep: isManual ? batches : globalStep,
		hasValidated: (total('val_loop.batch_progress', 'completed') ?? 0) > 0,
		isBeforeValidation: (total('batch_progress', 'completed') ?? 0) < batches,
		isInFirstEpoch: numberOf(lookUp(root, 'epoch')) === 0,
	};
}

const isValidationMetric = (name: string): boolean => /^(?:val|eval|dev)|[_/]val(?:id|idation)?$/i.test(name);

/** ModelCheckpoint writes 0 into a file's name for a metric that has not been logged yet. */
function isPlaceholder(name: string, progress: LoopProgress, log: Curves): boolean {
	if (Object.keys(log).length > 0) {
		return !log[name]?.some(([step]) => step <= progress.logStep);
	}

	return isValidationMetric(name) ? !progress.hasValidated : progress.isInFirstEpoch;
}

/** ModelCheckpoint names and ranks a save by the last value logged, which may have been measured on earlier weights. */
function isStale(name: string, value: number, {logStep, isBeforeValidation}: LoopProgress, log: Curves): boolean {
	const earlier = log[name]?.findLast(([step]) => step < logStep)?.[1];
	const decimals = Math.min(String(value).split('.')[1]?.length ?? 0, 6);
	const isRepeated = earlier?.toFixed(decimals) === value.toFixed(decimals);
	return isValidationMetric(name) && (isBeforeValidation || isRepeated);
}

/** Lightning adds `-v1` where a name is taken, and the log is then that of the later attempt. */
function isOfEarlierAttempt(save: string): boolean {
	const [, stem, version = '0'] = /^(.*?)(?:-v(\d+))?\.ckpt$/.exec(save) ?? [];
	return stem !== undefined && exists(`${stem}-v${Number(version) + 1}.ckpt`);
}

function scoreIn(callback: Callback, save: string, {numberOf}: SavedState): number | undefined {
	return numberOf(topK(callback).find(([name]) => name === basename(save))?.[1]);
}

/** Under FSDP the callbacks' state is in meta.pt. Under DeepSpeed it is in each rank's model file. */
function stateFileIn(save: string): string {
	const tag = join(save, 'checkpoint');
	const modelFile = namesIn(tag).find(name => name.endsWith('mp_rank_00_model_states.pt'));
	return modelFile === undefined ? join(save, 'meta.pt') : join(tag, modelFile);
}

function monitorOf({key, state}: Callback): TrainerRecord['monitor'] {
	const name = state.get('monitor');
	const mode = (['min', 'max'] as const).find(candidate => key.includes(`'mode': '${candidate}'`));
	return typeof name === 'string' ? {name, mode} : undefined;
}

function topK({state}: Callback) {
	const scores = [...asDict(state.get('best_k_models')) ?? []];
	return scores.map(([path, score]) => [typeof path === 'string' ? recordedName(path) : '', score] as const);
}

function keptBy(callback: Callback): NamedSave[] {
	const named = (member: string, reason: string): NamedSave[] => {
		const path = callback.state.get(member);
		return typeof path === 'string' && path !== '' ? [{name: recordedName(path), reason}] : [];
	};

	return [
		...named('best_model_path', 'Lightning names it as its best'),
		...topK(callback).map(([name]) => ({name, reason: 'Lightning names it among its top k'})),
		...named('last_model_path', 'Lightning names it as its last'),
	];
}

/** The training loss is a running figure. Any other value must have been logged at the save's very step. */
function loggedAt(log: Curves, step: number): Record<string, number> {
	const values = Object.entries(renameCurves(log, curveNames)).flatMap(([name, points]) => {
		// Validation numbers its `_step` rows by its own batches.
		const isMetric = !/^(?:learning_rate$|lr-|grad_)/.test(name)
			&& !(isValidationMetric(name) && name.endsWith('_step'));
		const point = points.findLast(([at]) => at === step || (name === 'loss' && at < step));
		// ModelCheckpoint monitors `val_loss` where the log has `val_loss_epoch`.
		const monitored = isValidationMetric(name) ? name.replace(/_epoch$/, '') : name;
		return isMetric && point ? [[monitored, point[1]] as [string, number]] : [];
	});
	return finiteMembers(values);
}

const curveNames = {
	loss: [/^(?:train(?:ing)?[_/])?loss(?:_step)?$/, /^(?:train(?:ing)?[_/])?loss_epoch$/],
	learning_rate: [/^lr(?:-|$)/],
	grad_norm: [/^(?:train[_/])?grad_(?:[\d.]+_)?norm(?:_total)?$/],
};

// The logger's directory holds checkpoints/, unless the user chose another place for the saves.
const tableOf = (save: string): Table =>
	readTable(join(dirname(save), 'metrics.csv'), join(dirname(dirname(save)), 'metrics.csv'));

// The logger counts steps from 0, while a save has the number of steps that are done.
const readCsv = (save: string): Curves => curvesInTable(tableOf(save), 'step', 1);

function whyLightningLogUnread(save: string): string | undefined {
	const {file, columns} = tableOf(save);
	const isUnread = columns.length > 0 && !columns.includes('step');
	const advice = 'Save it as CSVLogger does: in UTF-8, with commas between the cells.';
	return isUnread ? `${file} has no column named step, so it gives no curves. ${advice}` : undefined;
}

/** The steps are those of the saves, which with several optimizers count each batch several times. */
function readLightningCurves(save: string): Curves {
	const saved = unlessDamaged(() => readSavedState(isDirectory(save) ? stateFileIn(save) : save));
	const progress = saved && progressOf(saved);
	const scale = progress?.logStep ? progress.globalStep / progress.logStep : 1;
	return Object.fromEntries(Object.entries(renameCurves(readCsv(save), curveNames))
		.map(([name, points]) => [name, points.map(([step, value]) => [Math.round(step * scale), value])]));
}
