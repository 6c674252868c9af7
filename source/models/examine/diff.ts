import {sameNumbers} from '../../core/box.js';
import {FileError, UserError} from '../../core/errors.js';
import {type Expression, named} from '../../core/expression.js';
import type {Control} from '../../engine/control.js';
import type {OpenCheckpoint} from '../../formats/format.js';
import {describeHeader, isSameHeader} from '../../formats/reading/tensor-set.js';
import {requireConvertible} from '../../saves/open.js';
import {type InputOptions, mapInputs} from '../mapping/map-inputs.js';
import {isQuantisedWeight} from '../precision.js';
import {type Decoded, configOfCodes, decodeTensors} from '../quantised/decode.js';
import {compareTensors} from './compare.js';

/** A figure that is not finite, as for a change from zeros or to NaN, is null. */
export type TensorChange = {name: string; equal: boolean; relative_l2: number | null; max_abs: number | null};

export type Difference = {
	equal: boolean;
	compared: number;
	only_in_a: string[];
	only_in_b: string[];
	/** Those whose dtypes or shapes differ. */
	mismatched: Array<{name: string; a: string; b: string}>;
	/** The biggest change first. */
	tensors: TensorChange[];
	/** The scheme of each side whose weights were decoded before they were compared. */
	decoded: {a: string | null; b: string | null};
	warnings: string[];
};

export type DiffOptions = InputOptions & {optimizer?: boolean};

type Pair = [OpenCheckpoint, OpenCheckpoint];

export async function diffCheckpoints(checkpoints: Pair, options: DiffOptions, control: Control): Promise<Difference> {
	const {decoded, warnings} = decodeBoth(checkpoints.map(each => requireConvertible(each)), options);
	const weights = checkpoints.map((checkpoint, index) => decoded[index]?.tensors ?? checkpoint.weights);
	const models = needsMapping(weights, options)
		? await mapInputs(checkpoints, {...options, dequantize: decoded.some(Boolean)}, control)
		: checkpoints.map((checkpoint, index) => ({...requireConvertible(checkpoint), tensors: weights[index]!}));
	const [first, second] = checkpoints.map(({optimizer}, index) => {
		const slots = options.optimizer ? optimizer.map(({tensor}) => named(tensor, `optimizer/${tensor.name}`)) : [];
		// Between two quantised models, other scales of the activations are a difference too.
		const activations = decoded[0] && decoded[1] ? decoded[index]!.activations : [];
		return new Map([...models[index]!.tensors, ...activations, ...slots].map(tensor => [tensor.name, tensor]));
	}) as [Map<string, Expression>, Map<string, Expression>];

	const shared = [...first].flatMap(([name, a]) => second.has(name) ? [{name, a, b: second.get(name)!}] : []);
	const comparable = shared.filter(({a, b}) => sameNumbers(a.shape, b.shape));
	const pairs = comparable.map(({a, b}): [Expression, Expression] => [a, b]);
	const comparisons = await compareTensors(pairs, control, {phase: 'diff', verify: true});
	const tensors = comparisons.map(({isEqual, squares, changeSquares, largestChange}, index) => ({
		name: comparable[index]!.name,
		equal: isEqual,
		relative_l2: isEqual || changeSquares === 0 ? 0 : finiteOrNull(Math.sqrt(changeSquares / squares)),
		max_abs: isEqual ? 0 : finiteOrNull(largestChange),
	}));
	const withoutOptimizer = options.optimizer ? checkpoints.filter(({hasOptimizer}) => !hasOptimizer) : [];
	return {
		equal: tensors.length === first.size && tensors.length === second.size && tensors.every(({equal}) => equal),
		compared: tensors.length,
		only_in_a: [...first.keys()].filter(name => !second.has(name)),
		only_in_b: [...second.keys()].filter(name => !first.has(name)),
		mismatched: shared
			.filter(({a, b}) => !isSameHeader(a, b))
			.map(({name, a, b}) => ({name, a: describeHeader(a), b: describeHeader(b)})),
		tensors: tensors.toSorted(biggestChangeFirst),
		decoded: {a: decoded[0]?.summary.scheme ?? null, b: decoded[1]?.summary.scheme ?? null},
		warnings: [...new Set([
			...warnings,
			...models.flatMap(({warnings}) => warnings),
			...withoutOptimizer.map(({path}) => `${path} has no optimizer state.`),
		])],
	};
}

/** If either cannot be decoded, both are compared as they are stored. */
function decodeBoth(
	checkpoints: OpenCheckpoint[],
	{raw, config}: DiffOptions,
): {decoded: Array<Decoded | undefined>; warnings: string[]} {
	const decode = (checkpoint: OpenCheckpoint): Decoded | undefined => {
		const isQuantised = raw !== true && checkpoint.weights.some(each => isQuantisedWeight(each));
		return isQuantised ? decodeTensors(checkpoint.weights, configOfCodes(checkpoint, config)) : undefined;
	};

	try {
		return {decoded: checkpoints.map(checkpoint => decode(checkpoint)), warnings: []};
	} catch (error) {
		if (!(error instanceof UserError) || error instanceof FileError) {
			throw error;
		}

		return {decoded: [], warnings: [`Codes are compared as they are stored. ${error.message}`]};
	}
}

// Two saves of one run pair up as they are. A mapping would only hide tensors, such as a tied head.
function needsMapping([a, b]: Expression[][], options: DiffOptions): boolean {
	const isAsked = (options.config ?? options.stripPrefix ?? options.deriveConfig) !== undefined;
	const shapes = new Map(a!.map(({name, shape}) => [name, String(shape)]));
	const areAlike = shapes.size === b!.length && b!.every(({name, shape}) => shapes.get(name) === String(shape));
	return isAsked || (options.raw !== true && !areAlike);
}

const finiteOrNull = (value: number): number | null => Number.isFinite(value) ? value : null;

function biggestChangeFirst(a: TensorChange, b: TensorChange): number {
	const sizeOf = (change: TensorChange): number => change.relative_l2 ?? Number.MAX_VALUE;
	return (sizeOf(b) - sizeOf(a)) || (Number(a.equal) - Number(b.equal));
}
