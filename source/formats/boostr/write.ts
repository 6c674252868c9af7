import {share, wholeBox} from '../../checkpoint/box.js';
import type {Tensor} from '../../checkpoint/model.js';
import {bytesOf} from '../../checkpoint/pieces.js';
import type {StoredFile} from '../../checkpoint/store.js';
import {type NamedSegment, safetensorsOutput} from '../../codecs/safetensors.js';
import {
	copiedOutput, copyOf, segmentBytes, textOutput,
} from '../../engine/plan.js';
import type {Layout, LayoutRequest} from '../format.js';
import {ranksOf} from '../support/draft.js';
import {dataComponents, requireWorldSize} from '../support/layout.js';
import {type Meta, metaName, parameterOf} from './meta.js';
import {stateName} from './state.js';

export type BoostrSource = {meta: Meta; weights: Tensor[]; slots: Tensor[] | undefined; state: StoredFile};

/** The same strategy on another number of ranks. */
export function layOutBoostr(request: LayoutRequest, {meta, weights, slots, state}: BoostrSource): Layout {
	const worldSize = requireWorldSize(request);
	const owners = meta.strategy === 'ZeroPartitioned' ? dealOut(weights, worldSize) : undefined;
	// A single rank shows no replicas, so there the stage says what is partitioned.
	const isEverywhere = (tensor: Tensor, isWeight: boolean): boolean => !owners || (meta.worldSize > 1 ? tensor.replicas !== undefined : isWeight && meta.stage! < 3);
	const partsOf = (tensors: Tensor[], rank: number, isWeight: boolean): NamedSegment[] => tensors.flatMap(tensor => {
		const parameter = isWeight ? tensor.name : parameterOf(tensor.name);
		const axis = meta.splitAxes.get(parameter);
		const box = axis === undefined ? wholeBox(tensor.shape) : share(wholeBox(tensor.shape), axis, rank, worldSize);
		return isEverywhere(tensor, isWeight) || (owners!.get(parameter) ?? 0) === rank ? [{name: tensor.name, shape: box.size, segment: copyOf(tensor, box)}] : [];
	});

	const ranks = ranksOf(worldSize);
	const models = ranks.map(rank => partsOf(weights, rank, true));
	const names = weights.map(({name}) => name).toSorted();
	const owned = ranks.map(rank => owners ? names.filter(name => owners.get(name) === rank) : meta.owned);
	return {
		outputs: [
			...ranks.flatMap(rank => [
				safetensorsOutput(`rank_${rank}/model.safetensors`, models[rank]!),
				...(slots && !request.dropOptimizer ? [safetensorsOutput(`rank_${rank}/optimizer.safetensors`, partsOf(slots, rank, false))] : []),
				copiedOutput(`rank_${rank}/${stateName}`, state),
			]),
			textOutput(metaName, meta.rewritten(owned)),
		],
		components: dataComponents(slots !== undefined, request),
		notes: owners ? ['Each parameter goes whole to one rank, with its moments, so that the ranks hold about equally many bytes.'] : [],
		warnings: [],
		shares: models.map(parts => parts.reduce((sum, {segment}) => sum + segmentBytes(segment), 0)),
	};
}

// The largest first, each to the rank that has least so far.
function dealOut(weights: Tensor[], worldSize: number): Map<string, number> {
	const loads = ranksOf(worldSize).map(() => 0);
	return new Map(weights.toSorted((a, b) => bytesOf(b) - bytesOf(a)).map(tensor => {
		const rank = loads.indexOf(Math.min(...loads));
		loads[rank]! += bytesOf(tensor);
		return [tensor.name, rank];
	}));
}
