// What the name of a logged value says about it.

/** The three curves that get the same name whichever trainer logs them. */
export type StandardName = 'loss' | 'grad_norm' | 'learning_rate';

export const standardNames: readonly StandardName[] = ['loss', 'grad_norm', 'learning_rate'];

const wordsOf = (tag: string): string[] => tag.toLowerCase().split(/[^a-z\d.]+|\.(?!\d)/).filter(Boolean);

/** These leave `Loss/train`, `lm loss` and `loss_metrics/global_avg_loss` as plain `loss`. */
const qualifiers = new Set(`
	train training step batch iter epoch total global avg mean running reduced metrics losses samples lm ce
	actor policy optim 2.0
`.trim().split(/\s+/));

export function standardNameOf(tag: string): StandardName | undefined {
	const words = wordsOf(tag);
	const core = [...new Set(words)].filter(word => !qualifiers.has(word)).join('');
	// A policy's loss is one term of several, and hovers about zero.
	if (core === 'loss' && !words.includes('actor') && !words.includes('policy')) {
		return 'loss';
	}

	if (/^(?:grad|gradient|g)norm$/.test(core)) {
		return 'grad_norm';
	}

	return /(?:^|\/|^train_)(?:lr|learning[-_ ]?rate)(?:$|[-/ ])/i.test(tag) ? 'learning_rate' : undefined;
}

/** Whether it was measured on held-out data. */
export function isEvaluation(name: string): boolean {
	return wordsOf(name).some(word => /^(?:eval|evaluation|val|valid|validation|dev|test)$/.test(word));
}

/** `eval_loss`, `Loss/val`, `lm loss validation` or `validation_metrics/loss`, but not one term of a loss. */
export function isValidationLoss(name: string): boolean {
	const core = wordsOf(name).filter(word => !qualifiers.has(word) || word.startsWith('train')).toSorted();
	return /^(?:(?:eval|evaluation) loss|loss (?:val|valid|validation))$/.test(core.join(' '));
}

const qualityWord = /^(?:loss|acc|accuracy|rewards?|score|ppl|perplexity|f1|bleu|error)$/;
const machineWord = new RegExp(`^(?:${[
	'throughput|tps|tflops|flos|mfu|perf|performance|speed|memory|mem|gpu|system',
	'time|timing|timers?|runtime|seconds?|sec|tokens|size|norm',
].join('|')})$`);

export const isReward = (name: string): boolean => /^reward$|(?:^|\/)rewards?(?:\/mean)?$/i.test(name);

/** Whether it may say how good the model is, as opposed to how fast it trains or how it was set up. */
export function isScore(name: string): boolean {
	const words = wordsOf(name);
	const standardName = standardNameOf(name);
	if ((standardName !== undefined && standardName !== 'loss') || words.includes('scale')) {
		return false;
	}

	return words.some(word => qualityWord.test(word)) || !words.some(word => machineWord.test(word));
}

/** Counters, Lightning's placeholder, and the copy that Megatron logs of each value by samples. */
export function isWorthless(tag: string): boolean {
	return /(?:^|\/)(?:epoch|step|global_step|hp_metric)$|^_| vs (?:samples|tokens)$|_vs_(?:samples|tokens)$/.test(tag);
}

/** The Trainer logs its `eval_loss` as `eval/loss`, and all else under `train/`. This gives back its own name. */
export function trainerNameOf(tag: string): string {
	return tag.replace(/^train\//, '').replace(/^(eval|test)\//, '$1_');
}
