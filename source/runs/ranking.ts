// Which metric ranks a run's saves, in which direction, and the order that results.
import {UserError} from '../core/errors.js';
import {listSome} from '../core/text.js';
import type {Row} from './rows.js';
import {stepOf} from './save.js';
import {isBad} from './status.js';

export type Mode = 'min' | 'max';

/** `mode` is absent where the direction cannot be known. */
export type Metric = {name: string; mode?: Mode};

/** What the user asked for with `--metric` and `--mode`. */
export type MetricChoice = {metric?: string; mode?: Mode};

const wordsByMode: Record<Mode, RegExp> = {
	min: /^(?:loss|nll|ppl|perplexity|bpb|error|err|wer|cer|mae|mse|rmse|fid)$/,
	max: /^(?:acc\d?|accuracy|f1|auc|auroc|precision|recall|m?iou|dice|map|bleu|rouge\w*|reward|match|top\d)$/,
};

/** The direction that a metric's name leaves no doubt about. */
function modeFromName(name: string): Mode | undefined {
	const words = name.toLowerCase().split(/[^a-z\d]+/);
	const modes = (['min', 'max'] as const).filter(mode => words.some(word => wordsByMode[mode].test(word)));
	return modes.length === 1 && !words.some(word => /^neg(?:ative)?$/.test(word)) ? modes[0] : undefined;
}

function metricNames(rows: readonly Row[]): string[] {
	const names = new Set<string>();
	for (const {metrics} of rows) {
		for (const name of Object.keys(metrics ?? {})) {
			names.add(name);
		}
	}

	return [...names];
}

/** The user's choice, or else the trainer's, or else the validation loss or the run's only evaluation metric. */
export function chooseMetric(rows: readonly Row[], {metric, mode}: MetricChoice): Metric | undefined {
	const names = metricNames(rows);
	const monitor = rows.findLast(({save}) => save.metadata?.monitor)?.save.metadata?.monitor;
	// The training loss falls while a model overfits, and `best_val_loss` is a running best, not this save's own.
	const evaluations = names.filter(name => !/^(?:train(?:ing)?[_/]|best_|loss$)/.test(name));
	// The Trainer's `metric_for_best_model` may leave the prefix out, and so may `--metric`.
	const asked = metric === undefined ? undefined : [metric, `eval_${metric}`].find(name => names.includes(name));
	const name = asked
		?? metric
		?? names.find(candidate => candidate === monitor?.name)
		?? evaluations.find(candidate => /^(?:eval|val|valid|validation)[_/]loss$/.test(candidate))
		?? (evaluations.length === 1 ? evaluations[0] : undefined)
		?? (evaluations.length === 0 ? names.find(candidate => candidate.startsWith('best_')) : undefined);
	if (name === undefined) {
		return undefined;
	}

	return {name, mode: mode ?? (name === monitor?.name ? monitor.mode : undefined) ?? modeFromName(name)};
}

/** The metric, or an error that says which option is missing. */
export function requireMetric(root: string, rows: readonly Row[], metric: Metric | undefined): Required<Metric> {
	const names = metricNames(rows);
	const fields = {path: root, metrics: names};
	if (names.length === 0) {
		const advice = 'Record one with `ckptop metric CHECKPOINT NAME=VALUE`.';
		throw new UserError('unknown-metric', `No checkpoint in ${root} has a metric. ${advice}`, fields);
	}

	if (!metric || !names.includes(metric.name)) {
		const cause = metric ? `No checkpoint in ${root} has ${metric.name}.` : `${root} names no metric to rank by.`;
		throw new UserError('unknown-metric', `${cause} Give --metric, with one of ${listSome(names, 12)}.`, fields);
	}

	const {name, mode} = metric;
	if (mode === undefined) {
		const message = `It is not known whether a lower or a higher ${name} is better. Give --mode min or --mode max.`;
		throw new UserError('unknown-mode', message, {metric: name});
	}

	return {name, mode};
}

/** The saves that have the metric and could be good, best first. Of equals, the earlier comes first. */
export function rankByMetric(rows: readonly Row[], {name, mode}: Required<Metric>): Row[] {
	const sign = mode === 'min' ? 1 : -1;
	const candidates = rows.filter(({save, status, metrics, isAbandoned, partialCopy}) =>
		metrics?.[name] !== undefined && !isBad(status) && !isAbandoned && !partialCopy && save.kind !== 'staging');
	return candidates.toSorted((a, b) =>
		(sign * (a.metrics![name]! - b.metrics![name]!))
		|| (stepOf(a.save) === stepOf(b.save) ? Number(b.save.isInSeries) - Number(a.save.isInSeries) : 0));
}

/** The newest value of each metric. */
export function latestMetrics(rows: readonly Row[]): Record<string, number> {
	return Object.fromEntries(rows.flatMap(({metrics}) => Object.entries(metrics ?? {})));
}
