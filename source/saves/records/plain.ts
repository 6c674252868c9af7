// What a hand-written loop records: numbers beside the weights, and in the file's name.
import {asRecord, readJson} from '../../formats/codecs/json.js';
import {type Value, asDict, lookUp} from '../../formats/codecs/pickle/values.js';
import {isDirectory, isFile, listDirectory} from '../../storage/files.js';
import {basename, join} from '../../storage/location.js';
import {loneEntry} from '../../formats/hf/files.js';
import type {SavedState, TrainerRecord} from '../trainer.js';
import {readSavedState} from './saved-state.js';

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

function finiteMembers(members: Array<[string, unknown]>): Record<string, number> {
	return Object.fromEntries(members.filter((member): member is [string, number] => Number.isFinite(member[1])));
}

export function readPlainRecord(save: string, state = readLoneFile(save)): TrainerRecord {
	const metrics = {...metricsInName(basename(save)), ...state && scalarMetrics(state)};
	return {metrics, keeps: [], epoch: state?.numberOf(lookUp(state.root, 'epoch'))};
}

function readLoneFile(save: string): SavedState | undefined {
	const entry = isDirectory(save) ? loneEntry(listDirectory(save)) : '';
	const file = entry === undefined ? undefined : join(save, entry);
	return file !== undefined && /\.(?:pt|pth|bin|ckpt|tar)$/.test(file) ? readSavedState(file) : undefined;
}

/** The `metrics` of a `sharded` checkpoint's manifest. */
export function readManifestRecord(save: string): TrainerRecord {
	const manifest = join(save, 'manifest.json');
	const {metrics} = asRecord(isFile(manifest) && readJson(manifest));
	return {metrics: finiteMembers(Object.entries(asRecord(metrics))), keeps: []};
}
