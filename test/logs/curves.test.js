import test from 'ava';
import {Curve} from '#source/runs/logs/curve.js';
import {Detector, joinTroubles} from '#source/runs/logs/detector.js';
import {isScore, isValidationLoss, standardNameOf} from '#source/runs/logs/tags.js';

test('a long curve stays small, and keeps its ends, its spikes, its NaN and the values at the saves', t => {
	const valueAt = step => step === 7777 ? Number.NaN : (step % 3989 === 0 ? 50 : 2 + Math.sin(step));
	const curve = new Curve({mostPoints: 2048, keptSteps: () => [12_345]});
	for (let step = 1; step <= 100_000; step++) {
		curve.add(step, valueAt(step));
	}

	for (const [points, most] of [[curve.points(), 2048], [curve.points(200), 210]]) {
		t.true(points.length <= most);
		t.true(points.every(([step, value]) => Object.is(value, valueAt(step))));
		t.is(points.filter(([, value]) => value === 50).length, 25);
		t.deepEqual(
			[points[0][0], points.find(([, value]) => Number.isNaN(value))[0], points.at(-1)[0]],
			[1, 7777, 100_000],
		);
	}

	t.deepEqual(curve.pointAt(12_345), [12_345, valueAt(12_345)]);
});

test('each trainer\'s tags get the standard names, and their neighbours do not', t => {
	const expected = {
		loss: [
			'Loss/train',
			'lm loss',
			'loss_metrics/global_avg_loss',
			'Train/Samples/train_loss',
			'train/CE loss',
			'train_loss_step',
		],
		grad_norm: ['grad-norm', 'actor/grad_norm', 'optim/total grad norm', 'grad_2.0_norm_total'],
		learning_rate: [
			'lr/AdamW/0',
			'learning-rate',
			'actor/lr',
			'optim/LR (group 0)',
			'lr-SGD',
			'train/learning_rate',
		],
	};
	for (const [name, tags] of Object.entries(expected)) {
		t.deepEqual(tags.filter(tag => standardNameOf(tag) !== name), []);
	}

	const others = [
		'actor/pg_loss',
		'loss-scale',
		'lm loss validation',
		'loss_metrics/global_max_loss',
		'grad_norm/layers.0',
		'clr',
	];
	t.deepEqual(others.filter(tag => standardNameOf(tag)), []);
	t.deepEqual(
		['lm loss validation', 'validation_metrics/loss', 'Loss/val', 'eval/kl_loss'].map(tag => isValidationLoss(tag)),
		[true, true, true, false],
	);
	t.deepEqual(
		[
			'bleu',
			'eval/mean_token_accuracy',
			'throughput(tps)',
			'loss-scale',
			'eval/runtime',
		].filter(tag => isScore(tag)),
		['bleu', 'eval/mean_token_accuracy'],
	);
});

/** Normal noise, the same at every run. */
function noiseSource() {
	let seed = 1;
	const uniform = () => {
		seed = (seed * 48_271) % 2_147_483_647;
		return seed / 2_147_483_647;
	};

	return () => Math.sqrt(-2 * Math.log(uniform())) * Math.cos(2 * Math.PI * uniform());
}

function detectorOf(metric, valueAt, steps = 2000) {
	const detector = new Detector(metric);
	const noise = noiseSource();
	for (let step = 1; step <= steps; step++) {
		detector.add(step, valueAt(step, noise()));
	}

	return detector;
}

const healthy = {
	'a loss that falls fast and flattens': ['loss', (step, noise) => 2 + (9 / (1 + (step / 30))) + (0.02 * noise)],
	'the loss of single samples': ['loss', (_, noise) => 1.2 * Math.exp(0.6 * noise)],
	'a policy\'s loss about zero': ['loss', (_, noise) => 0.3 + (0.5 * noise)],
	'GRPO\'s loss, which grows from nothing': ['loss', (step, noise) => 1e-5 * step * Math.exp(0.3 * noise)],
	'a gradient norm that is often zero': ['grad_norm', (step, noise) => step % 3 === 0 ? 0 : Math.exp(0.8 * noise)],
	'the overflows of a loss scaler': [
		'grad_norm',
		(step, noise) => step < 15 || step % 500 === 0 ? Infinity : 1 + (0.1 * noise),
	],
};
for (const [title, [metric, valueAt]] of Object.entries(healthy)) {
	test(`${title} is no trouble`, t => {
		t.deepEqual(detectorOf(metric, valueAt).troubles, []);
	});
}

const leaping = (step, noise) => (step < 100 ? 1.6 : 5.6) + (0.05 * noise);

test('a leap is a spike at once, and has diverged when it stays', t => {
	t.like(detectorOf('loss', leaping, 100).troubles, [{kind: 'spike', step: 100, lastCalmStep: 99}]);
	t.like(detectorOf('loss', leaping).troubles, [{kind: 'diverged', step: 100, endStep: undefined}]);
});

test('a loss that comes back was a spike, however long it stayed', t => {
	const {troubles} = detectorOf('loss', (step, noise) => leaping(step < 150 ? step : 0, noise));
	t.like(troubles, [{kind: 'spike', step: 100, endStep: 150}]);
});

test('a slow climb and a NaN have diverged', t => {
	const [climb] = detectorOf(
		'loss',
		(step, noise) => 1.6 + (0.05 * noise) + (Math.max(0, step - 500) / 100),
	).troubles;
	t.true(climb.kind === 'diverged' && climb.step > 480 && climb.step < 540);
	t.like(detectorOf('loss', step => step < 3 ? 2 : Number.NaN, 3).troubles, [{kind: 'diverged', step: 3}]);
	t.like(detectorOf('grad_norm', step => step < 50 ? 1 : Number.NaN).troubles, [{kind: 'diverged', step: 50}]);
});

test('a restart from before the trouble ends it, and one from within does not', t => {
	const troublesFrom = step => {
		const detector = detectorOf('loss', leaping, 300);
		detector.rewind(step, Array.from({length: step - 1}, (_, index) => [index + 1, leaping(index + 1, 0)]));
		return detector.troubles.map(({kind}) => kind);
	};

	t.deepEqual([troublesFrom(100), troublesFrom(200)], [[], ['diverged']]);
});

test('a spike of the gradient norm and of the loss is one event', t => {
	const ofNorm = detectorOf(
		'grad_norm',
		(step, noise) => step === 99 || step === 100 ? 40 : 1 + (0.1 * noise),
	).troubles;
	const joined = joinTroubles([...detectorOf('loss', leaping).troubles, ...ofNorm]);
	t.deepEqual(joined.map(({kind, metric, step}) => [kind, metric, step]), [['diverged', 'loss', 99]]);
});
