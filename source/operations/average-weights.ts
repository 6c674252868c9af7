import {UserError} from '../checkpoint/errors.js';
import {plural} from '../text/format.js';

export const methods = ['uniform', 'wma', 'ema', 'sqrt'] as const;
export const defaultAlpha = 0.2;

export type Weighting = {method?: string; alpha?: number; weights?: number[]};

/** The weight of each of `count` checkpoints, oldest first. They sum to 1. */
export function averageWeights(count: number, {method = 'uniform', alpha = defaultAlpha, weights}: Weighting): number[] {
	if (weights && weights.length !== count) {
		throw new UserError('uncoded', `--weights has ${plural(weights.length, 'number')}, but there are ${count} checkpoints.`);
	}

	if (!(alpha >= 0 && alpha <= 1)) {
		throw new UserError('uncoded', `--alpha must be from 0 to 1, not ${alpha}.`);
	}

	const formulas: Record<string, (index: number) => number> = {
		uniform: () => 1,
		wma: index => index + 1,
		ema: index => (1 - alpha) ** (count - 1 - index),
		sqrt: index => Math.sqrt(index + 1) - Math.sqrt(index),
	};
	const raw = weights ?? Array.from({length: count}, (_, index) => formulas[method]!(index));
	const sum = raw.reduce((total, weight) => total + weight, 0);
	// 0.1 + 0.2 - 0.3 is not quite zero.
	if (!(Math.abs(sum) > 1e-12 * raw.reduce((total, weight) => total + Math.abs(weight), 0))) {
		throw new UserError('uncoded', 'The weights sum to zero, so they cannot be normalised.');
	}

	return raw.map(weight => weight / sum);
}
