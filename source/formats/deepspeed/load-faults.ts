// The ways in which DeepSpeed 0.20 loads a correct universal checkpoint wrongly, without an error.
import {isDeepStrictEqual} from 'node:util';
import type {Tensor} from '../../core/checkpoint.js';
import {listSome} from '../../core/text.js';
import {type Dict, Instance, type Value} from '../codecs/pickle/values.js';
import type {LoadFault} from '../format.js';
import type {Tag} from './files.js';
import {tiedNames} from './model-files.js';

export type UniversalState = {
	stage: number;
	/** The optimizer's param groups. */
	groups: Dict[];
	flatGroupCount: number;
	/** The step counter that stage 3 gives to every flat group. */
	step: Value | undefined;
	/** The names of the optimizer's slots. Empty if it is left out. */
	slots: string[];
	frozen: Tensor[];
	usesRoundRobin: boolean;
};

export function frozenAmong(weights: Tensor[], tag: Tag, isTrained: (name: string) => boolean): Tensor[] {
	const ties = tiedNames(tag);
	return weights.filter(({name, isBuffer}) => !isBuffer && !isTrained(name) && !ties.has(name));
}

export function findLoadFaults(state: UniversalState): LoadFault[] {
	const {stage, frozen, usesRoundRobin} = state;
	const faults: LoadFault[] = [];
	if (usesRoundRobin && stage !== 3) {
		faults.push({
			code: 'round-robin-gradients',
			message: 'The job has round_robin_gradients on. With it, DeepSpeed scrambles the weights of a universal '
				+ 'checkpoint, and reports no error. Turn it off in the job that loads this.',
			components: {weights: 'at-risk', optimizer: 'at-risk'},
		});
	}

	if (frozen.length > 0) {
		faults.push({
			code: 'frozen-parameters',
			message: 'DeepSpeed does not load frozen weights from a universal checkpoint, '
				+ `so ${listSome(frozen.map(({name}) => name))} will keep the new job's initial values. `
				+ 'If those differ, load them yourself, from an export.',
			components: {weights: 'reset'},
		});
	}

	const losses = stage === 3 ? stage3Losses(state) : [];
	if (losses.length > 0) {
		faults.push({
			code: 'stage3-groups',
			message: `Under stage 3, as here, DeepSpeed ${losses.join(', and ')}. Stages 1 and 2 load it exactly.`,
			components: {optimizer: 'reset'},
		});
	}

	return faults;
}

const stage3Slots = new Set(['exp_avg', 'exp_avg_sq', 'step']);

/** Each completes a sentence that begins with "DeepSpeed". */
export function stage3Losses({groups, flatGroupCount, step, slots}: UniversalState): string[] {
	const [first = new Map<Value, Value>()] = groups;
	const differs = (key: Value): boolean => groups.some(group => !isDeepStrictEqual(group.get(key), first.get(key)));
	// The names of parameters, and the step that Apex's optimizers keep in each group, are no settings.
	const overwritten = [...first.keys()].filter(key => typeof key === 'string')
		.filter(key => !['params', 'param_names', 'name', 'step'].includes(key) && differs(key));
	const unread = slots.filter(slot => !stage3Slots.has(slot));
	return [
		overwritten.length > 0 && `gives all ${groups.length} param groups the first one's ${overwritten.join(', ')}`,
		// A number is copied, but torch's optimizers advance a tensor in place.
		step instanceof Instance && Math.max(flatGroupCount, groups.length) > 1
		&& 'shares one step counter among its flat groups, which torch\'s AdamW then advances once for each',
		unread.length > 0 && `loads only Adam's moments, and not ${unread.join(', ')}`,
	].filter(loss => loss !== false);
}
