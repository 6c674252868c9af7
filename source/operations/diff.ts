import {sameNumbers} from '../checkpoint/box.js';
import type {Tensor} from '../checkpoint/model.js';
import type {Control} from '../engine/control.js';
import type {OpenCheckpoint} from '../formats/format.js';
import {describeHeader, isSameHeader} from '../formats/reading/tensor-set.js';
import {compareTensors} from './compare.js';

export type Difference = {
	equal: boolean;
	compared: number;
	only_in_a: string[];
	only_in_b: string[];
	/** Those whose dtypes or shapes differ. */
	mismatched: Array<{name: string; a: string; b: string}>;
	/** The biggest change first. A figure that is not finite, as for a change from zeros or to NaN, is null. */
	tensors: Array<{name: string; equal: boolean; relative_l2: number | null; max_abs: number | null}>;
};

export async function diffCheckpoints(checkpoints: [OpenCheckpoint, OpenCheckpoint], {optimizer}: {optimizer?: boolean}, control: Control): Promise<Difference> {
	const [first, second] = checkpoints.map(checkpoint => new Map<string, Tensor>([
		...checkpoint.weights.map(tensor => [tensor.name, tensor] as const),
		...(optimizer ? checkpoint.optimizer : []).map(({tensor}) => [`optimizer/${tensor.name}`, tensor] as const),
	])) as [Map<string, Tensor>, Map<string, Tensor>];
	const shared = [...first].flatMap(([name, a]) => second.has(name) ? [{name, a, b: second.get(name)!}] : []);
	const comparable = shared.filter(({a, b}) => sameNumbers(a.shape, b.shape));
	const comparisons = await compareTensors(comparable.map(({a, b}) => [a, b]), control, {phase: 'diff', verify: true});

	const tensors = comparisons.map(({isEqual, squares, changeSquares, largestChange}, index) => ({
		name: comparable[index]!.name,
		equal: isEqual,
		relative_l2: isEqual || changeSquares === 0 ? 0 : finite(Math.sqrt(changeSquares / squares)),
		max_abs: isEqual ? 0 : finite(largestChange),
	})).toSorted((a, b) => ((b.relative_l2 ?? Number.MAX_VALUE) - (a.relative_l2 ?? Number.MAX_VALUE)) || (Number(a.equal) - Number(b.equal)));
	return {
		equal: tensors.length === first.size && tensors.length === second.size && tensors.every(tensor => tensor.equal),
		compared: tensors.length,
		only_in_a: [...first.keys()].filter(name => !second.has(name)),
		only_in_b: [...second.keys()].filter(name => !first.has(name)),
		mismatched: shared.filter(({a, b}) => !isSameHeader(a, b)).map(({name, a, b}) => ({name, a: describeHeader(a), b: describeHeader(b)})),
		tensors,
	};
}

const finite = (value: number): number | null => Number.isFinite(value) ? value : null;
