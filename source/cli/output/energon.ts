import type {OpenCheckpoint} from '../../formats/format.js';
import {columns} from './columns.js';

type RankDetails = {file: string; next_worker_id: number | null; worker_states: number};

/** A table with a row for each rank of an Energon state. */
export function describeRanks({details}: OpenCheckpoint): string[] {
	const rows = (details['ranks'] as RankDetails[]).map((rank, index) =>
		[String(index), rank.file, String(rank.next_worker_id ?? ''), String(rank.worker_states)]);
	return columns([['RANK', 'FILE', 'NEXT WORKER', 'WORKER STATES'], ...rows], [0, 2, 3]);
}
