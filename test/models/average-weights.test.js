import test from 'ava';
import {averageWeights} from '#source/models/conversions/average-weights.js';

const weightsOf = options => averageWeights(4, options).map(weight => Number(weight.toFixed(4)));

test('each method weighs four checkpoints as published', t => {
	t.deepEqual(weightsOf({}), [0.25, 0.25, 0.25, 0.25]);
	t.deepEqual(weightsOf({method: 'wma'}), [0.1, 0.2, 0.3, 0.4]);
	t.deepEqual(weightsOf({method: 'ema'}), [0.1734, 0.2168, 0.271, 0.3388]);
	t.deepEqual(weightsOf({method: 'ema', alpha: 0.5}), [0.0667, 0.1333, 0.2667, 0.5333]);
	t.deepEqual(weightsOf({method: 'sqrt'}), [0.5, 0.2071, 0.1589, 0.134]);
	t.deepEqual(weightsOf({weights: [-1, 0, 1, 2]}), [-0.5, 0, 0.5, 1]);
});

test('weights that cancel to within rounding are refused', t => {
	t.throws(() => averageWeights(3, {weights: [0.1, 0.2, -0.3]}), {message: /sum to zero/});
});
