import path from 'node:path';
import {UserError, labelOf} from '../../checkpoint/errors.js';
import {
	type Dict, type Instance, type Value, asDict, asList, asNumber, attribute, classOf,
} from '../../codecs/pickle/values.js';
import {isDirectory, listDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint} from '../format.js';
import {stepFromDirectory} from '../step.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {takeArchive, takeFile} from '../reading/add-files.js';
import {readNumbering, stateFilesIn} from './files.js';
import {layOutEnergon, validWorldSizes, wrapperKey} from './write.js';

export const energon: Format = {
	name: 'energon',
	claims: (names, directory) => stateFilesIn(names, directory).length > 0,
	open: source => openStateFiles(isDirectory(source) ? stateFilesIn(listDirectory(source), source) : [source], source),
};

/** One rank's loader. */
export type RankState = {
	file: string;
	state: Instance;
	/** Undefined if it was saved with `num_workers=0`, which leaves a bare FlexState in their place. */
	workers: Value[] | undefined;
	/** The dict that Megatron saves it in. */
	wrapper?: Dict;
};

export function openStateFiles(paths: string[], source = path.dirname(paths[0]!)): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const {files, nameOf} = readNumbering(paths);
	let isGlobal = false;
	const ranks = files.flatMap((file, rank) => builder.attempt(() => {
		const root = takeArchive(builder, takeFile(builder, {path: file, rank: files.length > 1 ? rank : undefined}));
		const wrapper = asDict(root)?.has(wrapperKey) ? asDict(root) : undefined;
		const content = wrapper?.get(wrapperKey) ?? root;
		isGlobal = Array.isArray(content);
		if (isGlobal && files.length > 1) {
			throw new UserError('uncoded', `${labelOf(file)} holds the state of all ranks, so it must be given alone.`);
		}

		return (Array.isArray(content) && content.length > 0 ? content : [content]).map(state => readRank(file, state, wrapper));
	}, rank) ?? []);

	const counts = new Set(ranks.map(({workers}) => workers?.length ?? 0));
	const nextWorker = ({state}: RankState): number | null => asNumber(attribute(state, 'next_worker_id')) ?? null;
	return builder.finish({
		format: 'energon',
		path: source,
		step: stepFromDirectory(path.dirname(files[0]!)),
		worldSize: isGlobal ? ranks.length : files.length,
		weights: [],
		details: {
			kind: isGlobal ? 'global' : 'per-rank',
			workers_per_rank: counts.size === 1 ? [...counts][0] : null,
			micro_batch_size: asNumber(attribute(ranks[0]?.state, 'micro_batch_size')) ?? null,
			next_worker_ids: ranks.map(rank => nextWorker(rank)),
			valid_world_sizes: validWorldSizes(ranks),
			ranks: ranks.map(rank => ({file: path.basename(rank.file), next_worker_id: nextWorker(rank), worker_states: rank.workers?.length ?? 0})),
		},
		reshard: request => layOutEnergon(request, {ranks, isGlobal, nameOf}),
	});
}

function readRank(file: string, state: Value, wrapper: Dict | undefined): RankState {
	if (classOf(state) !== 'SavableDataLoaderState') {
		throw new UserError('uncoded', `${labelOf(file)} is not Energon dataloader state: it holds ${classOf(state) ?? 'another kind of value'} where a SavableDataLoaderState belongs.`);
	}

	const workers = attribute(state, 'worker_states');
	if (workers === undefined) {
		throw new UserError('uncoded', `${labelOf(file)} has no worker_states, so Energon 5 or older saved it. Such state cannot be redistributed.`);
	}

	return {
		file, state: state as Instance, workers: asList(workers)?.some(worker => classOf(worker) === 'FlexState') ? undefined : asList(workers), wrapper,
	};
}
