// What Lightning records: the state of each ModelCheckpoint callback, the file's name, and CSVLogger's metrics.csv.
import {unlessDamaged} from '../../core/errors.js';
import {readText} from '../../formats/codecs/json.js';
import {type Dict, asDict, lookUp} from '../../formats/codecs/pickle/values.js';
import {isDirectory, isFile, namesIn} from '../../storage/files.js';
import {basename, dirname, join} from '../../storage/location.js';
import type {Curves, NamedSave, SavedState, TrainerRecord} from '../trainer.js';
import {addPoint, loggedNumber, recordedName} from './curves.js';
import {metricsInName, scalarMetrics} from './plain.js';
import {readSavedState} from './saved-state.js';

/** `key` reads like `ModelCheckpoint{'monitor': 'val_loss', 'mode': 'min', …}`. */
type Callback = {key: string; state: Dict};

export function readLightningRecord(save: string, known?: SavedState): TrainerRecord | undefined {
	const saved = isDirectory(save) ? readSavedState(stateFileIn(save)) : known ?? readSavedState(save);
	if (!saved) {
		return undefined;
	}

	const {root, numberOf} = saved;
	const callbacks = [...asDict(lookUp(root, 'callbacks')) ?? []]
		.map(([key, state]) => ({key: typeof key === 'string' ? key : '', state: asDict(state)}))
		.filter((callback): callback is Callback => callback.state?.has('best_model_path') === true);
	const monitors = callbacks.flatMap(callback => monitorOf(callback) ?? []);

	const metrics = {...scalarMetrics(saved), ...metricsInName(basename(save))};
	for (const callback of callbacks) {
		// `current_score` is not used: in last.ckpt it is that of whichever save last entered the top k.
		const own = topK(callback).find(([name]) => name === basename(save));
		const [monitor, score] = [monitorOf(callback), numberOf(own?.[1])];
		if (monitor && score !== undefined) {
			metrics[monitor.name] = score;
		}
	}

	const isScored = monitors.length > 0 && monitors.every(({name}) => name in metrics);
	const logged = isScored ? {} : loggedAt(save, numberOf(lookUp(root, 'global_step')));
	return {
		metrics: {...logged, ...metrics},
		monitor: monitors[0],
		keeps: callbacks.flatMap(callback => keptBy(callback)),
		epoch: numberOf(lookUp(root, 'epoch')),
	};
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

function loggedAt(save: string, step: number | undefined): Record<string, number> {
	const curves = Object.entries(readLightningCurves(save));
	return Object.fromEntries(curves.flatMap(([name, points]) => {
		const value = points.find(point => point[0] === step)?.[1];
		const isMetric = !/^(?:learning_rate$|lr-|grad_)/.test(name);
		return isMetric && Number.isFinite(value) ? [[name, value!]] : [];
	}));
}

const curveNames: Array<[name: string, column: RegExp]> = [
	['loss', /^(?:train(?:ing)?[_/])?loss(?:_step)?$/],
	['learning_rate', /^lr(?:-|$)/],
	['grad_norm', /^(?:train[_/])?grad_(?:[\d.]+_)?norm(?:_total)?$/],
];

function readLog(save: string): {file: string | undefined; columns: string[]; rows: string[][]} {
	// The logger's directory holds checkpoints/, unless the user chose another place for the saves.
	const places = [dirname(save), dirname(dirname(save))];
	const file = places.map(place => join(place, 'metrics.csv')).find(path => isFile(path));
	const text = file === undefined ? '' : unlessDamaged(() => readText(file)) ?? '';
	// The logger ends every row, so what follows the last line break is still being written.
	const lines = text.split(/\r\n|\r|\n/).slice(0, -1);
	// A spreadsheet may have put the cells in quotes.
	const [columns = [], ...rows] = lines.map(line => line.replaceAll('"', '').split(','));
	return {file, columns, rows};
}

export function whyLightningLogUnread(save: string): string | undefined {
	const {file, columns} = readLog(save);
	const isUnread = columns.length > 0 && !columns.includes('step');
	const advice = 'Save it as CSVLogger does: in UTF-8, with commas between the cells.';
	return isUnread ? `${file} has no column named step, so it gives no curves. ${advice}` : undefined;
}

export function readLightningCurves(save: string): Curves {
	const {columns, rows} = readLog(save);
	const standardNames = new Map(curveNames.map(([name, column]) => [columns.find(each => column.test(each)), name]));

	const curves = new Map<string, Curves[string]>();
	for (const cells of rows.filter(row => row.length === columns.length)) {
		// The logger counts steps from 0, while a save has the number of steps that are done.
		const step = Number.parseInt(cells[columns.indexOf('step')] ?? '', 10) + 1;
		for (const [index, column] of columns.entries()) {
			const value = loggedNumber(cells[index]);
			if (step > 0 && value !== undefined && column !== 'step' && column !== 'epoch') {
				addPoint(curves, standardNames.get(column) ?? column, step, value);
			}
		}
	}

	return Object.fromEntries(curves);
}
