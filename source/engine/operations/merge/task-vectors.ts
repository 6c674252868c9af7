// Task arithmetic, TIES and DARE: each model's update to the base is thinned and weighed, and the sum is added to it.
import {boxesOfRun, indices, volume} from '../../../core/box.js';
import type {FloatDtype} from '../../../core/dtypes.js';
import type {Computed, Expression, Header} from '../../../core/expression.js';
import {kernels} from '../../worker/kernels.js';
import {doublesAt, withBuffer} from '../../worker/memory.js';
import type {Operation, OperationNode, ValueSource} from '../operation.js';
import {type Sum, type Term, computeSums, mergeOf, stretchesOf, sumInFloat32, termKinds, withTerms} from './terms.js';
import {type Threshold, findThresholds} from './thresholds.js';

export type TaskVectorSettings = {
	/** Which updates are kept: all, the largest, or a random few. Signs are elected only among the last two. */
	thinning: 'updates' | 'largest' | 'random';
	/** For each model. `density` is the share that is kept, and `keys` seed the draws. */
	models: Array<{weight: number; density: number; keys: [number, number]}>;
	/** Only the updates that have the sign of their weighted sum count. */
	elects: boolean;
	/** The sum is divided by that of the weights that counted. */
	normalizes: boolean;
	/** What is kept of an update is scaled to the L1 norm of the whole. */
	rescales: boolean;
	lambda: number;
};

type Statistics = {thresholds?: Threshold[]; scales?: number[]};
type Settings = TaskVectorSettings & {statistics?: Statistics};
type Merge = OperationNode<Settings>;

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	addNorms: (
		dtype: number, kind: number, base: number, values: number, count: number, first: number,
		limit: number, keyA: number, keyB: number, totals: number,
	) => void;
};

/** The first tensor is the base's. */
export function taskVectors(
	tensors: Expression[],
	dtype: Exclude<FloatDtype, 'F64'>,
	settings: TaskVectorSettings,
): Computed & Settings {
	return {...mergeOf(tensors, dtype), operation: 'taskVectors', ...settings};
}

const isThinned = ({thinning, models}: Settings): boolean =>
	thinning !== 'updates' && models.some(({density}) => density > 0 && density < 1);

const operation: Operation<Settings> = {
	measuring: {
		passes: node => isThinned(node) ? (node.thinning === 'largest' ? 2 : 0) + Number(node.rescales) : 0,
		measure(node, source): Statistics {
			const elements = volume(node.shape);
			const kept = node.models.map(({density}) => Math.max(1, Math.floor(density * elements)));
			const thresholds = node.thinning === 'largest' ? findThresholds(node, kept, source) : undefined;
			const scales = node.rescales ? findScales({...node, statistics: {thresholds}}, source) : undefined;
			return {thresholds, scales};
		},
	},
	compute(node, box, pointer, source) {
		const {thinning: kind, elects, normalizes, lambda, models} = node;
		const weights = sumInFloat32(models.map(({weight}) => weight));
		const division: Pick<Sum, 'election' | 'divisor'> = elects
			? {election: normalizes ? 'normalized' : 'plain'}
			: {divisor: normalizes && Math.abs(weights) >= 1e-8 ? weights : 1};
		return computeSums({node, box, pointer, source}, function * () {
			for (const run of stretchesOf(node.shape, box, cutsOf(node))) {
				yield {...run, ...division, kind, lambda, terms: termsAt(node, run.first)};
			}
		});
	},
};

export default operation;

// The kernels number the elements in 32 bits.
const drawsPerKey = 2 ** 32;

/** The elements, in order, at which the terms change. */
function cutsOf({shape, statistics}: Header & Settings): number[] {
	const tiesEnds = statistics?.thresholds?.map(({tiesEnd}) => tiesEnd) ?? [];
	const keyChanges = indices(Math.ceil(volume(shape) / drawsPerKey)).map(index => index * drawsPerKey);
	return [...new Set([...keyChanges, ...tiesEnds, volume(shape)])].toSorted((a, b) => a - b);
}

/** The terms from element `first` to the next cut. */
function termsAt({thinning, models, statistics}: Merge, first: number): Array<Required<Term>> {
	// Each further 2^32 elements get other keys.
	const round = (2 * Math.floor(first / drawsPerKey)) + 1;
	return models.map(({weight, density, keys}, model) => {
		const {bits, tiesEnd} = statistics?.thresholds?.[model] ?? {bits: 0, tiesEnd: 0};
		const limit = thinning === 'random'
			? Math.min(Math.floor((0.5 - density) * drawsPerKey), (drawsPerKey / 2) - 1)
			: bits + Number(first >= tiesEnd);
		return {
			factor: density === 0 ? 0 : weight * (statistics?.scales?.[model] ?? 1),
			weight,
			thinning: {limit, keyA: Math.imul(keys[0], round), keyB: Math.imul(keys[1], round)},
		};
	});
}

function findScales(node: Merge, source: ValueSource): number[] {
	const {addNorms} = kernels<Kernels>();
	const kind = termKinds[node.thinning];
	const {length} = node.models;
	const cuts = cutsOf(node);
	const boxes = cuts.slice(1).flatMap((end, index) => [...boxesOfRun(node.shape, cuts[index]!, end)]);
	return withBuffer(length * 16, totals => {
		doublesAt(totals, length * 2).fill(0);
		let first = 0;
		for (const window of boxes.flatMap(box => [...source.windowsOf(node, box)])) {
			const origin = first;
			withTerms(node, window, source, ({dtype, pointers: [base, ...models], count}) => {
				for (const [model, {thinning: {limit, keyA, keyB}}] of termsAt(node, origin).entries()) {
					const norms = totals + (model * 16);
					addNorms(dtype, kind, base!, models[model]!, count, origin, limit, keyA, keyB, norms);
				}
			});
			first += volume(window.size);
		}

		return indices(length).map(model => {
			const [all, kept] = doublesAt(totals + (model * 16), 2) as unknown as [number, number];
			return kept < 1e-7 ? 1 : all / kept;
		});
	});
}
