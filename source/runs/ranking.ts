// Which metric ranks a run's saves, in which direction, and the order that results.
import {groupBy} from '../core/collections.js';
import {UserError} from '../core/errors.js';
import {mention} from '../core/mentions.js';
import {listSome} from '../core/text.js';
import {isEvaluation, isReward, isValidationLoss} from './logs/tags.js';
import {type Row, couldBeGood} from './rows.js';
import {isUnreadable, stepOf} from './save.js';
import {isBad} from './status.js';

export type Mode = 'min' | 'max';

/** `mode` is absent where the direction cannot be known. */
export type Metric = {name: string; mode?: Mode};

/** What the user asked to rank by. */
export type MetricChoice = {metric?: string; mode?: Mode};

const wordsByMode: Record<Mode, RegExp> = {
	min: /^(?:loss|nll|ppl|perplexity|bpb|error|err|wer|cer|mae|mse|rmse|fid)$/,
	max: /^(?:acc\d?|accuracy|f1|auc|auroc|precision|recall|m?iou|dice|map|bleu|rouge\w*|rewards?|match|top\d)$/,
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

/**
The user's choice, or else the trainer's, or else the validation loss or the run's only evaluation metric.

@param recorded - The names that `ckptop metric` gave. They are evaluations, whatever they are called.
*/
export function chooseMetric(
	rows: readonly Row[],
	{metric, mode}: MetricChoice,
	recorded: ReadonlySet<string> = new Set(),
): Metric | undefined {
	const names = metricNames(rows);
	const monitor = rows.findLast(({save}) => save.metadata?.monitor)?.save.metadata?.monitor;
	// The training loss falls while a model overfits, and `best_val_loss` is a running best, not this save's own.
	const candidates = names.filter(name => !/^(?:train(?:ing)?[_/]|best_|loss$)|[_/]train$/.test(name));
	// A log has many more values than evaluations, such as an entropy or the length of a response.
	const certain = candidates.filter(name => isEvaluation(name) || recorded.has(name));
	const evaluations = certain.length > 0 ? certain : candidates;
	const validationLosses = evaluations.filter(name => isValidationLoss(name));
	// The Trainer's `metric_for_best_model` may leave the prefix out, and so may the user.
	const rewards = metric === 'reward' ? names.filter(name => isReward(name) && !isEvaluation(name)) : [];
	const spellings = metric === undefined ? [] : [metric, `eval_${metric}`, ...rewards.length === 1 ? rewards : []];
	const asked = spellings.find(name => names.includes(name));
	const name = asked
		?? metric
		?? names.find(candidate => candidate === monitor?.name)
		?? validationLosses.toSorted((a, b) => a.length - b.length)[0]
		?? (evaluations.length === 1 ? evaluations[0] : undefined)
		?? (evaluations.length === 0 ? names.find(candidate => candidate.startsWith('best_')) : undefined);
	if (name === undefined) {
		return undefined;
	}

	return {name, mode: mode ?? (name === monitor?.name ? monitor.mode : undefined) ?? modeFromName(name)};
}

/** The metric, or an error that says which option is missing. */
export function requireMetric({root, rows, metric}: {root: string; rows: Row[]; metric?: Metric}): Required<Metric> {
	const names = metricNames(rows);
	const fields = {path: root, metrics: names};
	if (names.length === 0) {
		const command = '`ckptop metric CHECKPOINT NAME=VALUE`';
		const advice = `Name the run's log with ${mention('logs')}, or record one with ${command}.`;
		throw new UserError('unknown-metric', `No checkpoint in ${root} has a metric. ${advice}`, fields);
	}

	if (!metric || !names.includes(metric.name)) {
		const cause = metric ? `No checkpoint in ${root} has ${metric.name}.` : `${root} names no metric to rank by.`;
		const advice = `Give ${mention('metric')}, with one of ${listSome(names, 12)}.`;
		throw new UserError('unknown-metric', `${cause} ${advice}`, fields);
	}

	const {name, mode} = metric;
	if (mode === undefined) {
		const advice = `Give ${mention('mode', 'min')} or ${mention('mode', 'max')}.`;
		const message = `It is not known whether a lower or a higher ${name} is better. ${advice}`;
		throw new UserError('unknown-mode', message, {metric: name});
	}

	return {name, mode};
}

/** A ranking that left out a save whose score is unknown could name the wrong one as the best. */
export function requireKnownScores(rows: readonly Row[]): void {
	const row = rows.find(({scoreProblem, status}) => scoreProblem !== undefined && !isBad(status));
	if (!row) {
		return;
	}

	const {save: {name, path}, scoreProblem = ''} = row;
	if (isUnreadable(row.save)) {
		const message = `${name} cannot be read, so the best checkpoint is not known. ${scoreProblem}`;
		throw new UserError('unreadable-checkpoint', message, {path});
	}

	if (row.lacksLog) {
		const message = `The score of ${name} may be in the log, so the best checkpoint is not known. ${scoreProblem}`;
		throw new UserError('scores-lost', message, {path});
	}

	const message = `The score of ${name} may have been lost, so the best checkpoint is not known:`;
	const cause = scoreProblem.replace(/\.$/, '');
	throw new UserError('scores-lost', `${message} ${cause}. Record it again with \`ckptop metric\`.`, {path});
}

/** The saves that have the metric and could be good, best first. Of equals, the earlier comes first. */
export function rankByMetric(rows: readonly Row[], {name, mode}: Required<Metric>): Row[] {
	const sign = mode === 'min' ? 1 : -1;
	const candidates = rows.filter(row =>
		row.metrics?.[name] !== undefined && couldBeGood(row, 'model') && !isBad(row.status));
	return candidates.toSorted((a, b) =>
		(sign * (a.metrics![name]! - b.metrics![name]!))
		|| (stepOf(a.save) === stepOf(b.save) ? Number(b.save.isInSeries) - Number(a.save.isInSeries) : 0));
}

/** The name that occurs most often, as the metric by which to compare runs. */
export function commonMetricName(names: ReadonlyArray<string | null | undefined>): string | undefined {
	const groups = groupBy(names.filter(name => typeof name === 'string'), name => name);
	return [...groups].toSorted(([, a], [, b]) => b.length - a.length)[0]?.[0];
}

/** The newest value of each metric. */
export function latestMetrics(rows: readonly Row[]): Record<string, number> {
	return Object.fromEntries(rows.flatMap(({metrics}) => Object.entries(metrics ?? {})));
}
