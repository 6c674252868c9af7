// With its optimizer offloaded to NVMe, stage 3 saves empty tensors, and copies its raw swap files in beside them.
import {widthOf} from '../../core/dtypes.js';
import {incomplete} from '../../core/errors.js';
import {Instance, type Value, lookUp} from '../codecs/pickle/values.js';
import {viewOf} from '../codecs/torch/views.js';
import {listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import {grouped} from '../../core/text.js';
import {takeFile, wholeRegion} from '../reading/add-files.js';
import type {CheckpointBuilder} from '../reading/builder.js';
import {staysInside} from '../reading/names.js';
import {type Tag, hasModelFilePerRank} from './files.js';
import {readFlatGroups} from './model-files.js';
import {layOutPieces} from './partitions.js';
import {countModelParallelRanks, usesAutoEp, zeroSettings} from './settings.js';
import {fp32Partitions, slotsOfGroup} from './zero-optimizer.js';

const swapDirectory = 'offloaded_tensors';

export function usesNvme(tag: Tag): boolean {
	const device = lookUp(zeroSettings(tag.model), 'offload_optimizer', 'device');
	return tag.names.includes(swapDirectory) || (device === 'nvme' && hasModelFilePerRank(tag));
}

type RankState = {root: Value; rank: number; worldSize: number};

/** Each tensor that a rank's optimizer file leaves empty must have a swap file, named after its `ds_id`. */
export function checkSwapFiles(builder: CheckpointBuilder, tag: Tag, {root, rank, worldSize}: RankState): void {
	// With other parallelism, the swap directories go by global rank, which the files' names do not give.
	if (countModelParallelRanks(tag.model) > 1 || usesAutoEp(tag.model)) {
		return;
	}

	const optimizer = lookUp(root, 'optimizer_state_dict');
	const flatGroups = readFlatGroups(tag) ?? [];
	for (const [group, fp32] of (fp32Partitions(optimizer) ?? []).entries()) {
		const [elements = 0] = layOutPieces(flatGroups[group] ?? [], rank, worldSize).lengths;
		for (const value of [fp32, ...slotsOfGroup(optimizer, group).values()]) {
			const view = viewOf(value, tag.directory, `flat group ${group}`);
			const id = value instanceof Instance ? lookUp(value.arguments[3], 'ds_id') : undefined;
			if (view?.shape[0] === 0 && elements > 0 && typeof id === 'string' && staysInside(id)) {
				const file = path.join(swapDirectoryOf(tag, rank), `${id}.tensor.swp`);
				takeSwapFile(builder, {path: file, rank}, elements * widthOf(view.dtype));
			}
		}
	}
}

// Older releases had no directory for each rank.
function swapDirectoryOf({directory, names}: Tag, rank: number): string {
	const top = path.join(directory, swapDirectory);
	const isFlat = names.includes(swapDirectory) && listDirectory(top).some(name => name.endsWith('.swp'));
	return isFlat ? top : path.join(top, `rank${String(rank).padStart(2, '0')}`);
}

// A swap file is padded to a whole number of blocks, so it may be longer than its tensor.
function takeSwapFile(builder: CheckpointBuilder, request: {path: string; rank: number}, bytes: number): void {
	const file = takeFile(builder, request);
	if (file.size < bytes) {
		throw incomplete(file.path, `is ${grouped(file.size)} bytes, but its tensor needs ${grouped(bytes)}.`);
	}

	wholeRegion(builder, file);
}
