import {UserError} from '../../core/errors.js';
import {type Value, withAttributes} from '../codecs/pickle/values.js';
import {archiveOutput} from '../codecs/torch/write.js';
import type {Output} from '../../engine/plan.js';
import * as path from '../../storage/location.js';
import {plural} from '../../core/text.js';
import type {ReshardedFiles, ReshardTarget} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {requireWorldSize} from '../reshard-target.js';
import type {Numbering} from './files.js';
import {type RankState, wrapperKey} from './rank-state.js';

export type EnergonSave = {ranks: RankState[]; isGlobal: boolean; nameOf: Numbering['nameOf']};

/** The divisors of the total number of workers. */
export function validWorldSizes(ranks: RankState[]): number[] {
	const total = whyNotRedistributable(ranks) === undefined ? ranks.length * ranks[0]!.workers!.length : 0;
	return ranksOf(total).map(index => index + 1).filter(size => total % size === 0);
}

function whyNotRedistributable(ranks: RankState[]): string | undefined {
	const counts = ranks.map(({workers}) => workers?.length ?? 0);
	if (counts.length === 0 || counts.includes(0)) {
		return 'The state was saved with num_workers=0, so it has no workers to deal out, '
			+ 'and Energon could not restore the result.';
	}

	const rank = counts.findIndex(count => count !== counts[0]);
	return rank === -1
		? undefined
		: `The ranks have unequal numbers of workers: ${counts[0]} on rank 0, and ${counts[rank]} on rank ${rank}.`;
}

/** Divides the workers among the new ranks. Their order must stay, since it decides each one's share of the data. */
export function layOutEnergon(target: ReshardTarget, save: EnergonSave): ReshardedFiles {
	const {ranks} = save;
	const worldSize = requireWorldSize(target);
	const reason = whyNotRedistributable(ranks);
	if (reason !== undefined) {
		throw new UserError('unsupported-layout', reason);
	}

	const workers = ranks.flatMap(rank => rank.workers!);
	const validSizes = validWorldSizes(ranks);
	if (!validSizes.includes(worldSize)) {
		const message = `${plural(workers.length, 'dataloader worker')} cannot be shared equally `
			+ `by ${worldSize} ranks. The world size may be ${validSizes.join(', ')}.`;
		throw new UserError('invalid-world-size', message, {world_size: worldSize, valid_world_sizes: validSizes});
	}

	const workersPerRank = workers.length / worldSize;
	const states = ranksOf(worldSize).map(rank => withAttributes(ranks[0]!.state, {
		worker_states: workers.slice(rank * workersPerRank, (rank + 1) * workersPerRank),
		next_worker_id: 0,
	}));
	const notes = [`The job must now run its dataloader with num_workers=${workersPerRank}.`];
	const isReset = ranks.some(({nextWorker}) => (nextWorker ?? 0) !== 0);
	if (isReset) {
		notes.push('next_worker_id was not 0, and is reset to 0. No sample is lost or repeated, '
			+ 'but the workers\' turns start again from the first.');
	}

	return {
		outputs: stateOutputs(states, save),
		components: {dataloader: isReset ? 'reset' : 'exact'},
		notes,
		warnings: [],
		details: {num_workers: workersPerRank},
	};
}

function stateOutputs(states: Value[], {ranks, isGlobal, nameOf}: EnergonSave): Output[] {
	const wrapLike = ({wrapper}: RankState, content: Value): Value =>
		wrapper ? new Map(wrapper).set(wrapperKey, content) : content;
	const name = path.basename(ranks[0]!.file);
	if (isGlobal) {
		return [archiveOutput(name, wrapLike(ranks[0]!, states))];
	}

	const extension = path.extname(name);
	const addRank = (rank: number): string =>
		states.length === 1 ? name : `${path.basename(name, extension)}_rank${rank}${extension}`;
	return states.map((state, rank) => {
		// The wrapper's other keys come from the old rank that had this rank's first worker.
		const oldRank = ranks[Math.floor(rank * ranks.length / states.length)]!;
		return archiveOutput((nameOf ?? addRank)(rank), wrapLike(oldRank, state));
	});
}
