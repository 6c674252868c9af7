import {UserError, labelOf} from '../../core/errors.js';
import {
	type Dict, type Instance, type Value, asList, asNumber, attribute, classOf,
} from '../codecs/pickle/values.js';

/** Megatron saves the state in a dict, under this key. */
export const wrapperKey = 'dataloader_state_dict';

/** One rank's dataloader. */
export type RankState = {
	file: string;
	state: Instance;
	/** Each worker's state. Undefined if it was saved with `num_workers=0`, which leaves one bare FlexState instead. */
	workers: Value[] | undefined;
	/** The worker whose turn it is. */
	nextWorker: number | null;
	/** Megatron's dict around the state. */
	wrapper?: Dict;
};

export function readRankState(file: string, state: Value, wrapper: Dict | undefined): RankState {
	if (classOf(state) !== 'SavableDataLoaderState') {
		const message = `${labelOf(file)} is not Energon dataloader state: `
			+ `it holds ${classOf(state) ?? 'another kind of value'} where a SavableDataLoaderState belongs.`;
		throw new UserError('not-a-checkpoint', message, {path: file});
	}

	const saved = attribute(state, 'worker_states');
	if (saved === undefined) {
		const message = `${labelOf(file)} has no worker_states, so Energon 5 or older saved it. `
			+ 'Such state cannot be redistributed.';
		throw new UserError('unsupported-version', message, {path: file});
	}

	const workers = asList(saved);
	return {
		file,
		state: state as Instance,
		workers: workers?.some(worker => classOf(worker) === 'FlexState') ? undefined : workers,
		nextWorker: asNumber(attribute(state, 'next_worker_id')) ?? null,
		wrapper,
	};
}
