// The `energon` format: the state of Megatron-Energon's dataloader, in a file for each rank or in one for all.
import {UserError, labelOf} from '../../core/errors.js';
import {asDict, asNumber, attribute} from '../codecs/pickle/values.js';
import {exists, isDirectory, listDirectory} from '../../storage/files.js';
import * as path from '../../storage/location.js';
import type {Format, OpenCheckpoint} from '../format.js';
import {takeArchive, takeFile} from '../reading/add-files.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {readNumbering, stateFilesIn, stateFolderIn} from './files.js';
import {type RankState, readRankState, wrapperKey} from './rank-state.js';
import {layOutEnergon, validWorldSizes} from './write.js';

export const energon: Format = {
	name: 'energon',
	claims: (names, directory) => filesOfState(names, directory).length > 0,
	open: (source, {stepByName}) =>
		({...isDirectory(source) ? openEnergon([source]) : openStateFiles([source], source), step: stepByName}),
};

function filesOfState(names: string[], directory: string): string[] {
	const folder = stateFolderIn(names, directory);
	const home = path.join(directory, folder ?? '');
	return stateFilesIn(folder === undefined ? names : listDirectory(home), home);
}

/** Opens what the user named: the files of one state, or the directory that holds them. */
export function openEnergon(sources: string[]): OpenCheckpoint {
	const absent = sources.find(source => !exists(source));
	if (absent !== undefined) {
		throw new UserError('not-found', `${absent} does not exist.`, {path: absent});
	}

	const directory = sources.find(source => isDirectory(source));
	if (directory !== undefined && sources.length > 1) {
		const message = `${directory} is a directory. Several paths at once must be the files of one Energon state.`;
		throw new UserError('not-a-checkpoint', message, {path: directory});
	}

	const files = directory === undefined ? sources : filesOfState(listDirectory(directory), directory);
	if (files.length === 0) {
		throw new UserError('not-a-checkpoint', `${directory} holds no Energon dataloader state.`, {path: directory});
	}

	return openStateFiles(files, directory);
}

export function openStateFiles(paths: string[], source = path.dirname(paths[0]!)): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const {files, nameOf} = readNumbering(paths);
	const contents = files.flatMap((file, rank) =>
		builder.attempt(() => readStateFile(builder, file, files.length > 1 ? rank : undefined), rank) ?? []);
	const ranks = contents.flatMap(({states}) => states);
	const isGlobal = contents[0]?.isGlobal ?? false;
	const workerCounts = new Set(ranks.map(({workers}) => workers?.length ?? 0));
	return builder.finish({
		format: 'energon',
		path: source,
		worldSize: isGlobal ? ranks.length : files.length,
		weights: [],
		details: {
			kind: isGlobal ? 'global' : 'per-rank',
			workers_per_rank: workerCounts.size === 1 ? [...workerCounts][0] : null,
			micro_batch_size: asNumber(attribute(ranks[0]?.state, 'micro_batch_size')) ?? null,
			next_worker_ids: ranks.map(({nextWorker}) => nextWorker),
			valid_world_sizes: validWorldSizes(ranks),
			ranks: ranks.map(({file, nextWorker, workers}) =>
				({file: path.basename(file), next_worker_id: nextWorker, worker_states: workers?.length ?? 0})),
		},
		reshard: target => layOutEnergon(target, {ranks, isGlobal, nameOf}),
	});
}

/** A global file holds a list with every rank's state. `rank` is undefined if this is the only file. */
function readStateFile(
	builder: CheckpointBuilder,
	file: string,
	rank: number | undefined,
): {states: RankState[]; isGlobal: boolean} {
	const root = takeArchive(builder, takeFile(builder, {path: file, rank}));
	const wrapper = asDict(root)?.has(wrapperKey) ? asDict(root) : undefined;
	const content = wrapper?.get(wrapperKey) ?? root;
	const isGlobal = Array.isArray(content) && content.length > 0;
	if (isGlobal && rank !== undefined) {
		const message = `${labelOf(file)} holds the state of all ranks, so it must be given alone.`;
		throw new UserError('ambiguous-ranks', message, {files: [file]});
	}

	return {states: (isGlobal ? content : [content]).map(state => readRankState(file, state, wrapper)), isGlobal};
}
