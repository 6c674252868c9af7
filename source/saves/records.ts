// What the trainers' readers of records and logs have in common.
import {parseDocument} from 'yaml';
import {asLoss} from '../formats/reading/scalar.js';
import {type Value, asDict, Float, Instance} from '../formats/codecs/pickle/values.js';
import {isRecord, readText} from '../formats/codecs/json.js';
import {describeFile, isFile} from '../storage/files.js';
import {corrupt} from '../core/errors.js';
import type {Curves, SavedState, Hyperparameters} from './trainer.js';

/** A run that went back to an earlier save logs those steps again, and the new values replace the old. */
export function addPoint(curves: Map<string, Curves[string]>, name: string, step: number, value: number): void {
	const points = curves.get(name) ?? [];
	while (points.length > 0 && points.at(-1)![0] >= step) {
		points.pop();
	}

	points.push([step, value]);
	curves.set(name, points);
}

const nonFiniteWords = new Map([['nan', Number.NaN], ['inf', Infinity], ['-inf', -Infinity]]);

/** A number, or its text as Python prints it. Any other text is undefined, so that it is not taken for a NaN. */
export function loggedNumber(value: unknown): number | undefined {
	if (typeof value === 'string') {
		return nonFiniteWords.get(value.toLowerCase()) ?? asLoss(value);
	}

	return typeof value === 'number' ? value : undefined;
}

/** The last part of a path that a trainer recorded, perhaps on another machine or on Windows. */
export const recordedName = (path: string): string => path.split(/[/\\]/).findLast(name => name !== '') ?? '';

// A checkpoint has many other numbers, such as `lr` and `n_layer`, so a metric is known by a word in its name.
const metricWords = new Set(`
	loss error metric score reward ppl perplexity bpb acc acc1 acc5 accuracy top1 top5 prec1 f1 auc auroc
	iou miou map dice bleu wer cer mae mse rmse psnr
`.trim().split(/\s+/));
const settingWord = /^(?:scale|scaler|weight|coef|coeff|interval|threshold|fn|steps?|epochs?|iters?)$/;
const notMeasured = new Set(['epoch', 'step', 'global_step', 'iter', 'lr', 'seed', 'consumed_samples']);
const metricGroups = new Set(['metrics', 'metric', 'eval', 'results', 'stats']);

function isMetricName(name: string): boolean {
	const words = name.toLowerCase().split(/[-_/.@ ]/);
	return words.some(word => metricWords.has(word)) && !words.some(word => settingWord.test(word));
}

export function scalarMetrics({root, numberOf}: SavedState): Record<string, number> {
	const membersOf = (value: Value) => [...asDict(value) ?? []]
		.filter((member): member is [string, Value] => typeof member[0] === 'string');
	const top = membersOf(root);
	const grouped = top.filter(([key]) => metricGroups.has(key)).flatMap(([, group]) => membersOf(group));
	const candidates = [...top.filter(([key]) => isMetricName(key)), ...grouped];
	return finiteMembers(candidates.map(([name, value]) => [name, numberOf(value)]));
}

/** `epoch=3-val_loss=0.72.ckpt` gives `val_loss`. */
export function metricsInName(name: string): Record<string, number> {
	const pairs = [...name.matchAll(/([a-z]\w*)=(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)/gi)];
	const measured = pairs.filter(([, key]) => !notMeasured.has(key!));
	return finiteMembers(measured.map(([, key, value]) => [key!, Number(value)]));
}

/** The numbers that are not a position or a setting, such as `step` and `lr`. */
export function measuredMembers(members: Array<[string, unknown]>): Record<string, number> {
	return finiteMembers(members.filter(([name]) => !notMeasured.has(name)));
}

export function finiteMembers(members: Array<[string, unknown]>): Record<string, number> {
	return Object.fromEntries(members.filter((member): member is [string, number] => Number.isFinite(member[1])));
}

/** The step that ends a save's name, for a line that says how to resume. */
export const digitsOf = (save: string): string => /0*(\d+)$/.exec(save)?.[1] ?? 'STEP';

// Where a run writes, what it is called and how it was started do not make it another experiment.
const notSettings = [
	/^_|\._/,
	/(?:^|[._])(?:dirs?|folder|resume|hub|wandb|port|token|key|secret|password)(?:$|[._])/,
	/(?<!name_or)_path$|(?:run|exp|experiment|job|project)_name$|local_rank$/,
	/^(?:name|path|output|rank|device)$/,
];
const deepestSetting = 3;

/** The scalars in a pickled dict or object, or in parsed JSON or YAML, by dotted path. */
export function hyperparametersIn(settings: unknown, prefix = '', depth = 1): Hyperparameters {
	return Object.fromEntries(membersOfSettings(settings).flatMap(([key, value]) => {
		const name = prefix + key;
		if (notSettings.some(pattern => pattern.test(name))) {
			return [];
		}

		const scalar = scalarOf(value);
		if (scalar !== undefined) {
			return [[name, scalar]];
		}

		return depth < deepestSetting ? Object.entries(hyperparametersIn(value, `${name}.`, depth + 1)) : [];
	}));
}

function membersOfSettings(value: unknown): Array<[string, unknown]> {
	const members = asDict(value as Value) ?? (value instanceof Instance ? asDict(value.state) : undefined);
	if (members) {
		return [...members].filter((member): member is [string, Value] => typeof member[0] === 'string');
	}

	return isRecord(value) && value.constructor === Object ? Object.entries(value) : [];
}

function scalarOf(value: unknown): string | number | boolean | undefined {
	// A member of an enum is pickled as a call with its value.
	const isEnum = value instanceof Instance && value.arguments.length === 1 && typeof value.arguments[0] === 'string';
	const plain = isEnum ? value.arguments[0] : (value instanceof Float ? value.value : value);
	const isScalar = typeof plain === 'string' || typeof plain === 'boolean' || Number.isFinite(plain);
	return isScalar ? plain as string | number | boolean : undefined;
}

export type Table = {file: string | undefined; columns: string[]; rows: string[][]};

// Each save of a run asks for the same log.
let lastTable: {version: string; table: Table} | undefined;

/** The first of `files` that is there, read as a logger's CSV. It throws on damage. */
export function readTable(...files: string[]): Table {
	const file = files.map(path => describeFile(path)).find(Boolean);
	if (!file) {
		return {file: undefined, columns: [], rows: []};
	}

	if (lastTable?.table.file !== file.path || lastTable.version !== file.version) {
		// A logger ends every row, so what follows the last line break is still being written.
		const lines = readText(file.path).split(/\r\n|\r|\n/).slice(0, -1);
		// A spreadsheet may have put the cells in quotes.
		const [columns = [], ...rows] = lines.map(line => line.replaceAll('"', '').split(',').map(cell => cell.trim()));
		const whole = rows.filter(row => row.length === columns.length);
		lastTable = {version: file.version, table: {file: file.path, columns, rows: whole}};
	}

	return lastTable.table;
}

const curvesOfTables = new WeakMap<Table, Curves>();

/** A curve for each column but `step` and `epoch`. `offset` takes the numbers in `axis` to those of the saves. */
export function curvesInTable(table: Table, axis: string, offset: number): Curves {
	if (!curvesOfTables.has(table)) {
		const curves = new Map<string, Curves[string]>();
		for (const cells of table.rows) {
			const step = Number.parseInt(cells[table.columns.indexOf(axis)] ?? '', 10) + offset;
			for (const [index, column] of table.columns.entries()) {
				const value = loggedNumber(cells[index]);
				if (step >= 0 && value !== undefined && column !== 'step' && column !== 'epoch') {
					addPoint(curves, column, step, value);
				}
			}
		}

		curvesOfTables.set(table, Object.fromEntries(curves));
	}

	return curvesOfTables.get(table)!;
}

/** Each of `names` is given to the first curve that its first matching pattern matches. */
export function renameCurves(curves: Curves, names: Record<string, RegExp[]>): Curves {
	const columns = Object.keys(curves);
	const newNames = new Map(Object.entries(names).map(([name, patterns]) =>
		[patterns.flatMap(pattern => columns.filter(column => pattern.test(column)))[0], name]));
	return Object.fromEntries(Object.entries(curves)
		.map(([column, points]) => [newNames.get(column) ?? column, points]));
}

/** Undefined if the file is missing. It throws on damage. */
export function readYaml(file: string): unknown {
	const document = isFile(file) ? parseDocument(readText(file), {uniqueKeys: false}) : undefined;
	if (document?.errors[0]) {
		throw corrupt(file, 'is not valid YAML.');
	}

	return document?.toJS({maxAliasCount: -1});
}
