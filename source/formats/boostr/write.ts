import {share, wholeBox} from '../../core/box.js';
import type {StoredFile} from '../../core/file-table.js';
import type {Tensor} from '../../core/checkpoint.js';
import {type NamedSegment, safetensorsOutput} from '../codecs/safetensors.js';
import {type Output, copiedOutput, copyOf, segmentBytes, textOutput} from '../../engine/plan.js';
import type {ReshardedFiles, ReshardTarget} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {parameterOf} from '../reading/names.js';
import {requireWorldSize, tensorComponents} from '../reshard-target.js';
import {type Meta, metaName} from './meta.js';
import {stateName} from './state.js';

/** A full tensor, the axis along which the ranks slice it, and the ranks that held it. */
export type JoinedTensor = {tensor: Tensor; splitAxis: number | undefined; ranks: number[]};

export type BoostrSave = {
	meta: Meta;
	weights: JoinedTensor[];
	slots: JoinedTensor[];
	hasOptimizer: boolean;
	stateFile: StoredFile;
};

/** Plans the same strategy on another number of ranks. */
export function layOutBoostr(target: ReshardTarget, save: BoostrSave): ReshardedFiles {
	const {meta, weights, slots, hasOptimizer, stateFile} = save;
	const worldSize = requireWorldSize(target);
	const isZero = meta.strategy === 'ZeroPartitioned';
	// Under ZeRO, the i-th parameter belongs to rank i mod the world size, and no file records i. The old owner only
	// tells i modulo the greatest common divisor of the two sizes, so each rank gets every tensor that it may own.
	const period = greatestCommonDivisor(meta.worldSize, worldSize);
	const mayOwn = (oldRanks: number[], rank: number): boolean =>
		!isZero || oldRanks.some(oldRank => oldRank % period === rank % period);
	const segmentsOf = (tensors: JoinedTensor[], rank: number): NamedSegment[] => tensors
		.filter(({ranks}) => mayOwn(ranks, rank))
		.map(({tensor, splitAxis}) => {
			const whole = wholeBox(tensor.shape);
			const box = splitAxis === undefined ? whole : share(whole, splitAxis, rank, worldSize);
			return {name: tensor.name, shape: box.size, segment: copyOf(tensor, box)};
		});

	const outputs: Output[] = [];
	const shares: number[] = [];
	for (const rank of ranksOf(worldSize)) {
		const model = segmentsOf(weights, rank);
		shares.push(model.reduce((sum, {segment}) => sum + segmentBytes(segment), 0));
		outputs.push(safetensorsOutput(`rank_${rank}/model.safetensors`, model));
		if (hasOptimizer && !target.dropOptimizer) {
			outputs.push(safetensorsOutput(`rank_${rank}/optimizer.safetensors`, segmentsOf(slots, rank)));
		}

		outputs.push(copiedOutput(`rank_${rank}/${stateName}`, stateFile));
	}

	const owners = [...oldOwners(save)];
	const ownedBy = (rank: number): string[] =>
		isZero ? owners.filter(([, ranks]) => mayOwn(ranks, rank)).map(([name]) => name).toSorted() : meta.owned;
	outputs.push(textOutput(metaName, meta.rewrite(ranksOf(worldSize).map(rank => ownedBy(rank)))));

	const warning = `The checkpoint does not show which of ${worldSize} ranks will own each parameter, `
		+ `so its state goes to all ${worldSize / period} that may. Load on each rank only the state of its `
		+ 'owned_param_ids(), or the next checkpoint will hold stale copies of the rest.';
	return {
		outputs,
		components: tensorComponents(hasOptimizer, target),
		notes: [],
		warnings: isZero && period < worldSize ? [warning] : [],
		shares,
	};
}

/** For each parameter, the ranks that held its optimizer state or, if it has none, its weights. */
function oldOwners({weights, slots}: BoostrSave): Map<string, number[]> {
	const owners = new Map(weights.map(({tensor, ranks}) => [tensor.name, ranks]));
	for (const {tensor, ranks} of slots) {
		if (owners.has(parameterOf(tensor.name))) {
			owners.set(parameterOf(tensor.name), ranks);
		}
	}

	return owners;
}

const greatestCommonDivisor = (a: number, b: number): number => b === 0 ? a : greatestCommonDivisor(b, a % b);
