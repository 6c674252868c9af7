import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {plural} from '../../text/format.js';
import {type Value, attribute, withAttributes} from '../../codecs/pickle/values.js';
import {archiveOutput} from '../../codecs/torch/write.js';
import type {ReshardedFiles, ReshardTarget} from '../format.js';
import {ranksOf} from '../reading/builder.js';
import {requireWorldSize} from '../reshard-target.js';
import type {Numbering} from './files.js';
import type {RankState} from './read.js';

export const wrapperKey = 'dataloader_state_dict';

export function validWorldSizes(ranks: RankState[]): number[] {
	const total = obstacleIn(ranks) === undefined ? ranks.length * ranks[0]!.workers!.length : 0;
	return ranksOf(total).map(index => index + 1).filter(size => total % size === 0);
}

function obstacleIn(ranks: RankState[]): string | undefined {
	const [first] = ranks;
	const odd = ranks.findIndex(({workers}) => workers?.length !== first!.workers?.length);
	if (!first || ranks.some(({workers}) => !workers?.length)) {
		return 'The state was saved with num_workers=0, so it has no workers to deal out, and Energon could not restore the result.';
	}

	return odd === -1 ? undefined : `The ranks have unequal numbers of workers: ${first.workers!.length} on rank 0, and ${ranks[odd]!.workers!.length} on rank ${odd}.`;
}

/** Deals the workers out to the new ranks in their order, which decides each one's share of the data. */
export function layOutEnergon(request: ReshardTarget, {ranks, isGlobal, nameOf}: {ranks: RankState[]; isGlobal: boolean; nameOf: Numbering['nameOf']}): ReshardedFiles {
	const worldSize = requireWorldSize(request);
	const workers = ranks.flatMap(rank => rank.workers ?? []);
	if (!validWorldSizes(ranks).includes(worldSize)) {
		throw new UserError('uncoded', obstacleIn(ranks) ?? `${plural(workers.length, 'dataloader worker')} cannot be shared equally by ${worldSize} ranks. The world size may be ${validWorldSizes(ranks).join(', ')}.`);
	}

	const {file, state, wrapper} = ranks[0]!;
	const each = workers.length / worldSize;
	const states = ranksOf(worldSize).map(rank => withAttributes(state, {worker_states: workers.slice(rank * each, (rank + 1) * each), next_worker_id: 0}));
	const wrapped = (content: Value, own = wrapper): Value => own ? new Map(own).set(wrapperKey, content) : content;
	const {name: stem, ext: extension, base} = path.parse(file);
	const name = nameOf ?? ((rank: number) => worldSize === 1 ? base : `${stem}_rank${rank}${extension}`);
	const isReset = ranks.some(rank => (attribute(rank.state, 'next_worker_id') ?? 0) !== 0);
	return {
		outputs: isGlobal
			? [archiveOutput(base, wrapped(states))]
			: states.map((content, rank) => archiveOutput(name(rank), wrapped(content, ranks[Math.floor(rank * ranks.length / worldSize)]!.wrapper))),
		components: {dataloader: isReset ? 'reset' : 'exact'},
		notes: [
			`The job must now run its dataloader with num_workers=${each}.`,
			...(isReset ? ['next_worker_id was not 0, and is reset to 0. No sample is lost or repeated, but the workers\' turns start again from the first.'] : []),
		],
		warnings: [],
		details: {num_workers: each},
	};
}
