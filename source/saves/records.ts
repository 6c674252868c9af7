// What the trainers' readers of records and logs have in common.
import {asLoss} from '../formats/reading/scalar.js';
import {type Value, asDict} from '../formats/codecs/pickle/values.js';
import type {Curves, SavedState} from './trainer.js';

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

export function finiteMembers(members: Array<[string, unknown]>): Record<string, number> {
	return Object.fromEntries(members.filter((member): member is [string, number] => Number.isFinite(member[1])));
}

/** The step that ends a save's name, for a line that says how to resume. */
export const digitsOf = (save: string): string => /0*(\d+)$/.exec(save)?.[1] ?? 'STEP';
