// The transformers Trainer. It keeps its step and its log in trainer_state.json, and its settings in training_args.bin.
import {crc32} from 'node:zlib';
import {unlessDamaged, incomplete} from '../../core/errors.js';
import {isCount} from '../../core/limits.js';
import {pythonString} from '../../core/text.js';
import {asRecord, isRecord} from '../../formats/codecs/json.js';
import {type Value, attribute} from '../../formats/codecs/pickle/values.js';
import {isFile} from '../../storage/files.js';
import {join, basename} from '../../storage/location.js';
import {type ResumeFacts, type SaveToResume, divideBatch} from '../resume-facts.js';
import type {Curves, NamedSave, TrainerRecord, Trainer, HasFile, LogMark, OnPoint} from '../trainer.js';
import {addPoint, loggedNumber, recordedName, hyperparametersIn} from '../records.js';
import {readSavedState} from '../saved-state.js';
import {readJsonWithLongArray} from '../../formats/codecs/long-json.js';
import {asLoss} from '../../formats/reading/scalar.js';
import type {CheckpointBuilder} from '../../formats/reading/builder.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {holdsStateFiles} from '../../formats/deepspeed/files.js';
import {accelerateFiles, accelerateFolders, isSeparateSave} from './accelerate.js';

export const trainerState = 'trainer_state.json';

export const isTrainerName = (name: string): boolean => /^(?:tmp-)?checkpoint-\d+$/.test(name);

export const transformers: Trainer = {
	name: 'transformers',
	label: 'the transformers Trainer',
	saveName: /^checkpoint-(?<step>\d+)$/,
	savesModelDirectory: true,
	signature: /^(?:trainer_state\.json|training_args\.bin)$/,
	files: [
		[/^rank\d+-of-\d+-optimizer\.pt$/, 'optimizer'],
		[/^(?:trainer_state\.json|training_args\.bin|checkpoint-is-incomplete\.txt)$/, 'trainer-state'],
		...accelerateFiles,
	],
	folders: accelerateFolders,
	isModelFolder({name, inFolder, inSave}) {
		// DeepSpeed writes one folder for each save. Of several, only the one that `latest` names belongs to this save.
		const tags = inSave.filter(entry => /^global_step\d+$/.test(entry));
		// PEFT saves each adapter but the default one in a folder of its name, with no model card of its own.
		const isAdapter = inFolder.includes('adapter_config.json') && !inSave.includes('config.json')
			&& !inFolder.includes('README.md') && !isSeparateSave(name, inFolder);
		return isAdapter || (tags.length === 1 && tags[0] === name);
	},
	nestings: [/(?<=\/checkpoint[-_]\d+)\/global_step\d+$/],
	markers: ['trainer_state.json'],
	unfinishedFlag: 'checkpoint-is-incomplete.txt',
	missingForResume(has) {
		if (isOfAnotherLoop(has)) {
			return [];
		}

		const isDeepspeed = has(/^global_step\d+\//);
		// Without scheduler.pt the Trainer skips the optimizer too, and says nothing.
		const needed = ['trainer_state.json', isDeepspeed ? 'latest' : 'scheduler.pt'];
		if (has(/^optimizer\.bin$/)) {
			needed.push('pytorch_model_fsdp.bin');
		}

		if (has(/^optimizer_0\//)) {
			needed.push('pytorch_model_fsdp_0');
		}

		return needed.filter(name => !has(new RegExp(`^${name}(?:/|$)`)));
	},
	readProgress,
	namesSavesToKeep: true,
	readRecord: readTransformersRecord,
	scanCurves,
	logFile: save => isFile(join(save, trainerState)) ? join(save, trainerState) : undefined,
	readLogMarks,
	nameFor: step => `checkpoint-${step}`,
	holdsOwnState: (_, names) => names.includes(trainerState),
	resume: save => resume(save, asFlag),
};

/** Scripts that call accelerate themselves, and hand-written loops, may also name their saves `checkpoint-N`. */
function isOfAnotherLoop(has: HasFile): boolean {
	const hasPlainWeights = has(/^(?:model|weights|ckpt|checkpoint)\.pth?$/) && !has(/^training_args\.bin$/);
	return hasPlainWeights || has(/^random_states_\d+\.pkl$/);
}

/** The words that set one of the training arguments on a command line. */
type WordsFor = (setting: string, value: string) => string[];

const asFlag: WordsFor = (setting, value) => [`--${setting}`, value];

function resume(save: SaveToResume, wordsFor: WordsFor): ResumeFacts {
	const {path, names, savedSize, newSize} = save;
	const python = `trainer.train(resume_from_checkpoint=${pythonString(path)})`;
	const flags = wordsFor('resume_from_checkpoint', path);
	if (newSize === undefined) {
		const notes = save.isUniversal ? ['Keep the global batch, which decides the place in the data.'] : [];
		return {flags, python, notes, components: {dataloader: 'exact'}};
	}

	// A rank reads only the RNG file with its own number, and a lone process one with no number.
	const hasOwnFile = newSize > 1 && newSize < (savedSize ?? 0);
	const rng = names.some(name => name.startsWith('rng_state')) ? {rng: hasOwnFile ? 'copied' : 'reset'} as const : {};
	// It finds its place in the data by counting steps, so that place moves unless the global batch stays.
	const saved = savedSize === undefined ? undefined : readBatch(save.source, savedSize);
	const batch = saved && divideBatch(saved, newSize);
	if (!batch) {
		const cause = saved
			? `The global batch of ${saved.global} does not divide among ${newSize} ranks`
			: 'The save does not record its batch size. Keep the global batch';
		const notes = [`${cause}: with another, the Trainer goes on at another place in the data.`];
		return {flags, python, notes, components: {...rng, dataloader: saved ? 'reset' : 'at-risk'}};
	}

	const entries = Object.entries({
		per_device_train_batch_size: batch.micro,
		gradient_accumulation_steps: batch.accumulation,
		// While that is on, the Trainer takes the saved batch size, whatever it is given.
		...saved.isAutomatic && {auto_find_batch_size: 'False'},
	});
	const assignments = entries.map(entry => entry.join('=')).join(', ');
	const notes = [`With ${assignments}, the global batch stays ${saved.global}, and so does the place in the data.`];
	if (batch.micro !== saved.micro) {
		notes.push('Older releases of transformers, such as 4.57, take the batch size from the save regardless. '
			+ `With those, set train_batch_size to ${batch.micro} in ${trainerState}.`);
	}

	return {
		flags: [...flags, ...entries.flatMap(([setting, value]) => wordsFor(setting, String(value)))],
		python,
		components: {...rng, dataloader: 'exact'},
		notes,
	};
}

/** The batch of one process, and that of a whole step. */
function readBatch(save: string, ranks: number): {global: number; micro: number; isAutomatic: boolean} | undefined {
	const settings = unlessDamaged(() => readSavedState(join(save, 'training_args.bin')))?.root;
	const [given, accumulation, gpus] = ['per_device_train_batch_size', 'gradient_accumulation_steps', '_n_gpu']
		.map(name => attribute(settings, name));
	// Without a launcher, one process drives every GPU through DataParallel.
	const devices = Math.max(1, isCount(gpus) ? gpus : 1);
	// The arguments keep the size with which the search began, and only the state has the one that fitted.
	const isAutomatic = attribute(settings, 'auto_find_batch_size') === true;
	const micro = isAutomatic ? foundBatchSize(save) / devices : given;
	return isCount(micro) && isCount(accumulation)
		? {global: micro * accumulation * devices * ranks, micro, isAutomatic}
		: undefined;
}

function foundBatchSize(save: string): number {
	const file = join(save, trainerState);
	const state = isFile(file) ? unlessDamaged(() => scanTrainerState(file, () => undefined)) : undefined;
	return loggedNumber(state?.['train_batch_size']) ?? Number.NaN;
}

type LogRow = Record<string, unknown>;

/** Passes each row of the log to `onRow`, and returns the other members. A long log is never whole in memory. */
function scanTrainerState(file: string, onRow: (row: LogRow) => void): Record<string, unknown> {
	return readJsonWithLongArray(file, 'log_history', row => {
		if (isRecord(row)) {
			onRow(row);
		}
	});
}

function readProgress(builder: CheckpointBuilder, {path, format}: OpenCheckpoint, names: string[]) {
	const file = join(path, trainerState);
	if (!names.includes(trainerState)) {
		const writesFormat = ['hf', 'torch', 'dcp', 'deepspeed'].includes(format) && !holdsStateFiles(names);
		const has: HasFile = pattern => names.some(name => pattern.test(name));
		if (writesFormat && isTrainerName(basename(path)) && !isOfAnotherLoop(has)) {
			builder.report(incomplete(file, 'is missing. The Trainer writes it last, so the save has not finished.'));
		}

		return {};
	}

	let loss: unknown;
	const state = builder.attempt(() => scanTrainerState(file, row => {
		loss = 'loss' in row ? row['loss'] : loss;
	}));
	const step = state?.['global_step'];
	return {step: isCount(step) ? step : undefined, loss: asLoss(loss)};
}

// The log also has positions, timings and totals, which say nothing of how good the model is.
const notAMetric = /^(?:step|epoch|total_flos|train_loss)$|num_(?:input_)?tokens|_(?:runtime|per_second|time)$/;

function metricsIn(row: LogRow): Array<[name: string, value: number]> {
	return Object.entries(row).filter(([name]) => !notAMetric.test(name)).flatMap(([name, value]) => {
		// Python's NaN has been parsed as null.
		const number = loggedNumber(value ?? Number.NaN);
		return number === undefined ? [] : [[name, number]];
	});
}

/** Of all but the evaluations it keeps only the last point, since those curves are far longer. */
function readLog(save: string) {
	const curves = new Map<string, Curves[string]>();
	let hasEnded = false;
	let runId: TrainerRecord['runId'];
	const mark = new LogMarker();
	const state = scanTrainerState(join(save, trainerState), row => {
		mark.add(row);
		runId ??= runIdIn(row);
		hasEnded = 'train_runtime' in row || (hasEnded && !('loss' in row));
		const step = loggedNumber(row['step']);
		for (const [name, value] of metricsIn(row)) {
			if (!name.startsWith('eval_')) {
				curves.delete(name);
			}

			if (isCount(step)) {
				addPoint(curves, name, step, value);
			}
		}
	});
	return {state, curves, hasEnded, runId, logMark: mark.rows > 0 ? mark.value : undefined};
}

/** A resumed run carries its log along, so its first loss stays the same. Another run has another. */
function runIdIn({step, loss, grad_norm: gradientNorm, learning_rate: rate}: LogRow): TrainerRecord['runId'] {
	const id = JSON.stringify([loss, gradientNorm, rate]);
	return loss === undefined ? undefined : {basis: `first logged step ${String(step)}`, id};
}

class LogMarker {
	rows = 0;
	private crc = 0;

	get value(): LogMark {
		return {rows: this.rows, digest: this.crc.toString(16)};
	}

	add(row: LogRow): void {
		this.rows++;
		this.crc = crc32(JSON.stringify(row), this.crc);
	}
}

function readLogMarks(save: string, rows: Set<number>): LogMark[] {
	const marks: LogMark[] = [];
	const mark = new LogMarker();
	scanTrainerState(join(save, trainerState), row => {
		mark.add(row);
		if (rows.has(mark.rows)) {
			marks.push(mark.value);
		}
	});
	return marks;
}

function scanCurves(save: string, onPoint: OnPoint): void {
	scanTrainerState(join(save, trainerState), row => {
		const step = loggedNumber(row['step']);
		if (isCount(step)) {
			for (const [name, value] of metricsIn(row)) {
				onPoint(name, step, value);
			}
		}
	});
}

function readTransformersRecord(save: string): TrainerRecord | undefined {
	if (!isFile(join(save, trainerState))) {
		return undefined;
	}

	const {state, curves, hasEnded, runId, logMark} = readLog(save);
	const trainingArguments = unlessDamaged(() => readSavedState(join(save, 'training_args.bin')))?.root;
	// With load_best_model_at_end, the final model has the weights of the best save, and the log of the last.
	const holdsBest = hasEnded && attribute(trainingArguments, 'load_best_model_at_end') === true;
	const bestName = holdsBest ? bestSaves(state)[0]?.name : undefined;
	const ownStep = loggedNumber(bestName?.replace('checkpoint-', '') ?? state['global_step']);

	const metrics: Record<string, number> = {};
	for (const [name, points] of curves) {
		// A value of another step was measured on other weights. The training loss is a running figure anyway.
		const point = name === 'loss' ? points.at(-1) : points.findLast(([step]) => step === ownStep);
		if (Number.isFinite(point?.[1]) && name !== 'learning_rate' && name !== 'grad_norm') {
			metrics[name] = point![1];
		}
	}

	return {
		metrics,
		monitor: monitorInArguments(trainingArguments) ?? monitorInLog(curves, loggedNumber(state['best_metric'])),
		keeps: bestSaves(state),
		isFinished: isFinished(state),
		epoch: loggedNumber(state['epoch']),
		plannedSteps: isCount(state['max_steps']) && state['max_steps'] > 0 ? state['max_steps'] : undefined,
		runId,
		logMark,
		hyperparameters: hyperparametersIn(trainingArguments),
	};
}

function bestSaves({best_model_checkpoint: best}: Record<string, unknown>): NamedSave[] {
	const reason = 'trainer_state.json names it as best_model_checkpoint';
	return typeof best === 'string' ? [{name: recordedName(best), reason}] : [];
}

function isFinished({global_step: step, max_steps: lastStep, stateful_callbacks: callbacks}: LogRow): boolean {
	const control = asRecord(asRecord(asRecord(callbacks)['TrainerControl'])['args']);
	const hasReachedEnd = isCount(step) && isCount(lastStep) && lastStep > 0 && step >= lastStep;
	// A save on SIGTERM also stops the training, so the flag counts only beside early stopping.
	const hasStoppedEarly = control['should_training_stop'] === true && 'EarlyStoppingCallback' in asRecord(callbacks);
	return hasReachedEnd || hasStoppedEarly;
}

function monitorInArguments(trainingArguments: Value | undefined): TrainerRecord['monitor'] {
	const name = attribute(trainingArguments, 'metric_for_best_model');
	if (typeof name !== 'string') {
		return undefined;
	}

	const mode = attribute(trainingArguments, 'greater_is_better') === true ? 'max' : 'min';
	return {name: name.startsWith('eval_') ? name : `eval_${name}`, mode};
}

/** Without the arguments, the metric is the one that once had the value of `best_metric`. */
function monitorInLog(curves: Map<string, Curves[string]>, best: number | undefined): TrainerRecord['monitor'] {
	const evaluations = [...curves].filter(([name]) => name.startsWith('eval_'));
	const found = evaluations.find(([, points]) => points.some(([, value]) => value === best));
	if (!found) {
		return undefined;
	}

	const [name, points] = found;
	const hasHigher = points.some(([, value]) => value > best!);
	const hasLower = points.some(([, value]) => value < best!);
	if (hasHigher === hasLower) {
		return {name};
	}

	return {name, mode: hasHigher ? 'min' : 'max'};
}

type Extension = Pick<Trainer, 'name' | 'label' | 'signature' | 'files' | 'recognises'> & {
	/** How the class of its training arguments begins, with its module, as a regular expression. */
	argumentsClass: string;
	wordsFor?: WordsFor;
};

/** A trainer that subclasses the Trainer. Its saves are the Trainer's too, so `files` need list only its additions. */
export function extendTrainer({argumentsClass, wordsFor = asFlag, ...own}: Extension): Trainer {
	// A pickle begins with its protocol, and then names its object's class.
	const pickleStart = new RegExp(`\u0080\u0002c(?:${argumentsClass})`);
	return {
		...transformers,
		sharesNames: true,
		signature: undefined,
		namesSavesToKeep: false,
		resume: save => resume(save, wordsFor),
		...own,
		recognises: save => pickleStart.test(save.headOf('training_args.bin')) || own.recognises?.(save) === true,
	};
}
