import {UserError} from '../../checkpoint/errors.js';
import {exists, isDirectory, listDirectory} from '../../storage/files.js';
import {stateFilesIn} from '../../formats/energon/files.js';
import {openStateFiles} from '../../formats/energon/read.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {columns} from './print.js';

/** Energon's state from its files, or from the directory that holds them. */
export function openEnergon(sources: string[]): OpenCheckpoint {
	const absent = sources.find(source => !exists(source));
	if (absent !== undefined) {
		throw new UserError('uncoded', `${absent} does not exist.`);
	}

	const directory = sources.find(source => isDirectory(source));
	if (directory !== undefined && sources.length > 1) {
		throw new UserError('uncoded', `${directory} is a directory. Several paths at once must be the files of one Energon state.`);
	}

	const files = directory === undefined ? sources : stateFilesIn(listDirectory(directory), directory);
	if (files.length === 0) {
		throw new UserError('uncoded', `${directory} holds no Energon dataloader state.`);
	}

	return openStateFiles(files, directory);
}

export function describeRanks({details}: OpenCheckpoint): string[] {
	const ranks = details['ranks'] as Array<{file: string; next_worker_id: number | null; worker_states: number}>;
	return columns([
		['RANK', 'FILE', 'NEXT WORKER', 'WORKER STATES'],
		...ranks.map((rank, index) => [String(index), rank.file, String(rank.next_worker_id ?? ''), String(rank.worker_states)]),
	], [0, 2, 3]);
}
