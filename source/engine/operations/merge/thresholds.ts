// Which of each model's updates are the largest of their tensor. kernels/thresholds.ts says how that is found.
import {type Box, volume, wholeBox} from '../../../core/box.js';
import {kernels} from '../../worker/kernels.js';
import {bytesAt, doublesAt, withBuffer} from '../../worker/memory.js';
import type {OperationNode, ValueSource} from '../operation.js';
import {withTerms} from './terms.js';

/**
An update is kept if the bits of its magnitude are above `bits`, or equal them and its element is before `tiesEnd`.
Half-precision updates lie on a grid, so a tenth of a tensor may equal the threshold.
*/
export type Threshold = {bits: number; tiesEnd: number};

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	countUpperHalves: (dtype: number, base: number, model: number, count: number, histogram: number) => void;
	countLowerHalves: (
		dtype: number, base: number, model: number, count: number, upper: number, histogram: number,
	) => number;
	findBucket: (histogram: number, highest: number, rank: number) => number;
	findTie: (dtype: number, base: number, model: number, count: number, bits: number, rank: number) => number;
};

/** The search for one model's threshold. */
type Search = {
	histogram: number;
	/** The bits of the threshold that are known, and its rank among the magnitudes that have them. */
	bits: number;
	rank: number;
	/** For each window, how many magnitudes have the threshold's upper half and a lower half of 0. */
	roundCounts: number[];
};

const histogramBytes = 8 * (2 ** 16);

/** The first input is the base. Model `n` is to keep `kept[n]` updates, of which the first by index win a tie. */
export function findThresholds(node: OperationNode, kept: number[], source: ValueSource): Threshold[] {
	const {countUpperHalves, countLowerHalves} = kernels<Kernels>();
	const windows = [...source.windowsOf(node, wholeBox(node.shape))];
	return withBuffer(kept.length * histogramBytes, histograms => {
		const searches = kept.map((rank, model): Search =>
			({histogram: histograms + (model * histogramBytes), bits: 0, rank, roundCounts: []}));
		const pass = (count: (search: Search, ...values: [number, number, number, number]) => void): void => {
			bytesAt(histograms, kept.length * histogramBytes).fill(0);
			for (const window of windows) {
				withTerms(node, window, source, ({dtype, pointers: [base, ...models], count: length}) => {
					for (const [model, search] of searches.entries()) {
						count(search, dtype, base!, models[model]!, length);
					}
				});
			}
		};

		pass(({histogram}, ...values) => {
			countUpperHalves(...values, histogram);
		});
		for (const search of searches) {
			search.bits = takeBucket(search, 0x7F_FF) * (2 ** 16);
		}

		pass(({histogram, bits, roundCounts}, ...values) => {
			roundCounts.push(countLowerHalves(...values, bits / (2 ** 16), histogram));
		});
		return searches.map((search, model) => {
			search.bits += takeBucket(search, 0xFF_FF);
			// To keep a zero is to drop it.
			const inputs = [node.inputs[0]!, node.inputs[model + 1]!];
			return {bits: search.bits, tiesEnd: search.bits === 0 ? 0 : findTiesEnd({inputs, windows}, search, source)};
		});
	});
}

function takeBucket(search: Search, highest: number): number {
	return withBuffer(8, rank => {
		doublesAt(rank, 1)[0] = search.rank;
		const bucket = kernels<Kernels>().findBucket(search.histogram, highest, rank);
		search.rank = doublesAt(rank, 1)[0]!;
		return bucket;
	});
}

function findTiesEnd(
	pair: Pick<OperationNode, 'inputs'> & {windows: Box[]},
	{bits, rank, roundCounts}: Search,
	source: ValueSource,
): number {
	const isRound = bits % (2 ** 16) === 0;
	const findIn = (window: Box, left: number): number => withTerms(pair, window, source, ({dtype, pointers, count}) =>
		kernels<Kernels>().findTie(dtype, pointers[0]!, pointers[1]!, count, bits, Math.min(left, count + 1)));
	let [first, left] = [0, rank];
	for (const [index, window] of pair.windows.entries()) {
		// A window whose ties were counted need not be read again, unless the last to be kept is among them.
		const found = isRound && roundCounts[index]! < left ? -1 - roundCounts[index]! : findIn(window, left);
		if (found >= 0) {
			return first + found + 1;
		}

		left -= -1 - found;
		first += volume(window.size);
	}

	return first;
}
