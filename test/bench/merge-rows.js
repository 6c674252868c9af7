// Each merge method beside mergekit, on three fine-tunes and their base.
import {fasterThan, memoryWithin} from './targets.js';
import {ckptop, input, output, peer, withMergekit} from './workshop.js';

const weights = ['--weights', '0.5,0.3,0.4'];
const thinned = [...weights, '--density', '0.5'];

// The draws of mergekit, and which of the updates that equal the threshold it keeps, cannot be matched.
// Its float32 norm of a large tensor is off by a thousandth, which shows in Model Stock.
const methods = {
	'task-arithmetic': {flags: weights, isComparable: true},
	ties: {flags: thinned, speedUp: 4},
	'dare-linear': {flags: thinned},
	'dare-ties': {flags: thinned},
	slerp: {flags: ['--t', '0.3'], isComparable: true},
	'model-stock': {flags: []},
};

function mergeRow(size, method, {flags, isComparable, speedUp = 6}) {
	const models = (method === 'slerp' ? [1, 2] : [1, 2, 3]).map(seed => input('fine-tune', size, seed));
	const base = method === 'slerp' ? [] : [input('hf', size, 0)];
	const reads = [...base, ...models];
	const words = ['merge', ...models, '--method', method, ...base.flatMap(path => ['--base', path]), ...flags];
	const mergekit = peer('mergekit_merge', [method, ...reads], {reads, isReference: isComparable, ...withMergekit()});
	const checked = isComparable && !mergekit.skipped && {expect: 'reference', close: true};
	return {
		title: `${method} of ${models.length} bf16 fine-tunes`,
		contenders: {mergekit, ckptop: ckptop([...words, '--output', output], {reads, ...checked})},
		targets: [fasterThan(speedUp, 'mergekit'), memoryWithin(128)],
	};
}

export const mergeRows = Object.fromEntries(Object.entries(methods)
	.map(([method, settings]) => [`merge-${method}`, size => mergeRow(size, method, settings)]));
