// What the transformers Trainer records in trainer_state.json and training_args.bin.
import {unlessDamaged} from '../../core/errors.js';
import {isCount} from '../../core/limits.js';
import {asRecord} from '../../formats/codecs/json.js';
import {type Value, attribute} from '../../formats/codecs/pickle/values.js';
import {isFile} from '../../storage/files.js';
import {join} from '../../storage/location.js';
import {type LogRow, scanTrainerState, trainerState} from '../../formats/reading/trainer-state.js';
import type {Curves, NamedSave, TrainerRecord} from '../trainer.js';
import {addPoint, loggedNumber, recordedName} from './curves.js';
import {readSavedState} from './saved-state.js';

// The log also has positions, timings and totals, which say nothing of how good the model is.
const notAMetric = /^(?:step|epoch|total_flos|train_loss)$|num_(?:input_)?tokens|_(?:runtime|per_second|time)$/;

function metricsIn(row: LogRow): Array<[name: string, value: number]> {
	return Object.entries(row).filter(([name]) => !notAMetric.test(name)).flatMap(([name, value]) => {
		// Python's NaN has been parsed as null.
		const number = loggedNumber(value ?? Number.NaN);
		return number === undefined ? [] : [[name, number]];
	});
}

/** With `onlyEvaluations`, it keeps only the last point of the other curves, which are far longer. */
function readLog(save: string, {onlyEvaluations}: {onlyEvaluations: boolean}) {
	const curves = new Map<string, Curves[string]>();
	let hasEnded = false;
	const state = scanTrainerState(join(save, trainerState), row => {
		hasEnded = 'train_runtime' in row || (hasEnded && !('loss' in row));
		const step = loggedNumber(row['step']);
		for (const [name, value] of metricsIn(row)) {
			if (onlyEvaluations && !name.startsWith('eval_')) {
				curves.delete(name);
			}

			if (isCount(step)) {
				addPoint(curves, name, step, value);
			}
		}
	});
	return {state, curves, hasEnded};
}

export function readTransformersCurves(save: string): Curves {
	return Object.fromEntries(unlessDamaged(() => readLog(save, {onlyEvaluations: false}))?.curves ?? []);
}

export function readTransformersRecord(save: string): TrainerRecord | undefined {
	if (!isFile(join(save, trainerState))) {
		return undefined;
	}

	const {state, curves, hasEnded} = readLog(save, {onlyEvaluations: true});
	const trainingArguments = unlessDamaged(() => readSavedState(join(save, 'training_args.bin')))?.root;
	// With load_best_model_at_end, the final model has the weights of the best save, and the log of the last.
	const holdsBest = hasEnded && attribute(trainingArguments, 'load_best_model_at_end') === true;
	const bestName = holdsBest ? bestSaves(state)[0]?.name : undefined;
	const ownStep = loggedNumber(bestName?.replace('checkpoint-', '') ?? state['global_step']);

	const metrics: Record<string, number> = {};
	for (const [name, points] of curves) {
		// An evaluation at another step measured other weights. The training loss is a running figure anyway.
		const point = name === 'loss' ? points.at(-1) : points.findLast(([step]) => step === ownStep);
		if (Number.isFinite(point?.[1]) && (name === 'loss' || name.startsWith('eval_'))) {
			metrics[name] = point![1];
		}
	}

	return {
		metrics,
		monitor: monitorInArguments(trainingArguments) ?? monitorInLog(curves, loggedNumber(state['best_metric'])),
		keeps: bestSaves(state),
		isFinished: isFinished(state),
		epoch: loggedNumber(state['epoch']),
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
