import {UserError} from '../../core/errors.js';
import {mention} from '../../core/mentions.js';
import {plural} from '../../core/text.js';

export const methods = ['uniform', 'wma', 'ema', 'sqrt'] as const;
export const defaultAlpha = 0.2;

export type Weighting = {method?: string; alpha?: number; weights?: number[]};

const sumOf = (numbers: number[]): number => numbers.reduce((total, number) => total + number, 0);

/** The weight of each of `count` checkpoints, oldest first. They sum to 1. */
export function averageWeights(count: number, weighting: Weighting): number[] {
	const {method = 'uniform', alpha = defaultAlpha, weights} = weighting;
	if (weights && weights.length !== count) {
		const message = `${mention('weights')} has ${plural(weights.length, 'number')}, `
			+ `but there are ${count} checkpoints.`;
		throw new UserError('invalid-weights', message, {weights, checkpoints: count});
	}

	if (!(alpha >= 0 && alpha <= 1)) {
		throw new UserError('invalid-weights', `${mention('alpha')} must be from 0 to 1, not ${alpha}.`, {alpha});
	}

	const formulas: Record<string, (index: number) => number> = {
		uniform: () => 1,
		wma: index => index + 1,
		ema: index => (1 - alpha) ** (count - 1 - index),
		sqrt: index => Math.sqrt(index + 1) - Math.sqrt(index),
	};
	const unscaled = weights ?? Array.from({length: count}, (_, index) => formulas[method]!(index));
	const sum = sumOf(unscaled);
	// In floating point, 0.1 + 0.2 - 0.3 is not quite zero.
	const roundingError = 1e-12 * sumOf(unscaled.map(weight => Math.abs(weight)));
	if (!(Math.abs(sum) > roundingError)) {
		throw new UserError('invalid-weights', 'The weights sum to zero, so they cannot be normalised.', {weights});
	}

	return unscaled.map(weight => weight / sum);
}
