import {share, wholeBox} from '../../checkpoint/box.js';
import type {Tensor} from '../../checkpoint/model.js';
import type {StoredFile} from '../../checkpoint/file-table.js';
import {type NamedSegment, safetensorsOutput} from '../../codecs/safetensors.js';
import {
	copiedOutput, copyOf, segmentBytes, textOutput,
} from '../../engine/plan.js';
import type {ReshardedFiles, ReshardTarget} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {tensorComponents, requireWorldSize} from '../reshard-target.js';
import {type Meta, metaName, parameterOf} from './meta.js';
import {stateName} from './state.js';

/** The ranks that hold each tensor. */
export type Holders = Map<string, number[]>;

export type BoostrSource = {meta: Meta; weights: Tensor[]; slots: Tensor[] | undefined; weightHolders: Holders; slotHolders: Holders; state: StoredFile};

/** The same strategy on another number of ranks. */
export function layOutBoostr(request: ReshardTarget, {meta, weights, slots, weightHolders, slotHolders, state}: BoostrSource): ReshardedFiles {
	const worldSize = requireWorldSize(request);
	const isZero = meta.strategy === 'ZeroPartitioned';
	// Under ZeRO, the parameter that the job creates i-th belongs to rank i mod the world size, and a rank that finds no moments for it starts them at zero.
	// No file records i, but the old owner gives i mod any common divisor of the two sizes, so each rank gets all that it may own.
	const period = greatestCommonDivisor(meta.worldSize, worldSize);
	const mayOwn = (holders: number[], rank: number): boolean => !isZero || holders.some(holder => holder % period === rank % period);
	const partsOf = (tensors: Tensor[], rank: number, isWeight: boolean): NamedSegment[] => tensors
		.filter(({name}) => mayOwn((isWeight ? weightHolders : slotHolders).get(name)!, rank))
		.map(tensor => {
			const axis = meta.splitAxes.get(isWeight ? tensor.name : parameterOf(tensor.name));
			const box = axis === undefined ? wholeBox(tensor.shape) : share(wholeBox(tensor.shape), axis, rank, worldSize);
			return {name: tensor.name, shape: box.size, segment: copyOf(tensor, box)};
		});

	const ranks = ranksOf(worldSize);
	const models = ranks.map(rank => partsOf(weights, rank, true));
	const owners = [...new Map([...weightHolders, ...[...slotHolders].map(([name, holders]) => [parameterOf(name), holders] as const)])].filter(([name]) => weightHolders.has(name));
	const owned = ranks.map(rank => isZero ? owners.filter(([, holders]) => mayOwn(holders, rank)).map(([name]) => name).toSorted() : meta.owned);
	return {
		outputs: [
			...ranks.flatMap(rank => [
				safetensorsOutput(`rank_${rank}/model.safetensors`, models[rank]!),
				...(slots && !request.dropOptimizer ? [safetensorsOutput(`rank_${rank}/optimizer.safetensors`, partsOf(slots, rank, false))] : []),
				copiedOutput(`rank_${rank}/${stateName}`, state),
			]),
			textOutput(metaName, meta.rewritten(owned)),
		],
		components: tensorComponents(slots !== undefined, request),
		notes: [],
		warnings: isZero && period < worldSize
			? [`The checkpoint does not show which of ${worldSize} ranks will own each parameter, so its state goes to all ${worldSize / period} that may. `
				+ 'Load on each rank only the state of its owned_param_ids(), or the next checkpoint will hold stale copies of the rest.']
			: [],
		shares: models.map(parts => parts.reduce((sum, {segment}) => sum + segmentBytes(segment), 0)),
	};
}

const greatestCommonDivisor = (a: number, b: number): number => b === 0 ? a : greatestCommonDivisor(b, a % b);
