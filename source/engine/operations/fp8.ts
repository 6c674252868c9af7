// Quantises a matrix to E4M3. By blocks it equals transformers' Fp8Quantize, and by rows llm-compressor, bit for bit.
import {type Box, indices, slice, volume} from '../../core/box.js';
import {type FloatDtype, widthOf} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Computed, type Expression, type Header, cast} from '../../core/expression.js';
import {convertFloats} from '../worker/floats.js';
import {dtypeCodeOf, kernels} from '../worker/kernels.js';
import {bytesAt, doublesAt, singlesAt, withBuffer} from '../worker/memory.js';
import {elementsOfBlocks, roundOutToBlocks, withBuffers, withWholeBox} from './blocks.js';
import type {Operation, OperationNode, ValueSource} from './operation.js';

type Settings = {scaledBy: 'block' | 'row'; scaleDtype: FloatDtype};
type Encoded = OperationNode<Settings>;

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	raisePeaks: (dtype: number, from: number, rows: number, columns: number, length: number, peaks: number) => void;
	encodeE4M3: (
		dtype: number, divides: boolean, from: number, to: number, rows: number, columns: number, length: number,
		factors: number, sums: number,
	) => void;
};

export const blockLength = 128;

const largestCode = 448;
const epsilons: Partial<Record<FloatDtype, number>> = {F32: 2 ** -23, BF16: 2 ** -7, F16: 2 ** -10};

/** The scales are named by the caller. `block` is how many values share one, along each axis. */
export function quantiseToFp8(
	weight: Expression,
	scaledBy: Settings['scaledBy'],
	modelDtype: Header['dtype'],
): {codes: Computed & Settings; scales: Computed & Settings; block: number[]} {
	const inputs = [weight.dtype === 'F64' ? cast(weight, 'F32') : weight];
	const isHalf = modelDtype === 'BF16' || modelDtype === 'F16';
	const scaleDtype: FloatDtype = scaledBy === 'row' && isHalf ? modelDtype : 'F32';
	const common = {name: weight.name, scaledBy, scaleDtype, inputs};
	const block = blockOf(common);
	const grid = weight.shape.map((length, axis) => Math.ceil(length / block[axis]!));
	return {
		codes: {...common, dtype: 'F8_E4M3', shape: weight.shape, operation: 'fp8Codes'},
		scales: {...common, dtype: scaleDtype, shape: grid, operation: 'fp8Scales'},
		block,
	};
}

type OfWeight = Settings & {inputs: Header[]};

const weightShapeOf = ({inputs}: OfWeight): [number, number] => inputs[0]!.shape as [number, number];

const blockOf = (node: OfWeight): [number, number] =>
	node.scaledBy === 'block' ? [blockLength, blockLength] : [1, weightShapeOf(node)[1]];

/** The rows that share their scales. */
const bandOf = (node: OfWeight): [number, number] => [blockOf(node)[0], weightShapeOf(node)[1]];

function scaleBytesOf(node: OfWeight, rows: number): number {
	const [height, length] = blockOf(node);
	return Math.ceil(rows / height) * Math.ceil(weightShapeOf(node)[1] / length) * widthOf(node.scaleDtype);
}

export const fp8Codes: Operation<Settings> = {
	roundOut: (node, box) => roundOutToBlocks(box, bandOf(node), node.shape),
	cost(node) {
		const elements = volume(bandOf(node));
		return {isInPlace: true, blockElements: elements, leastElements: elements, largeInputs: 0};
	},
	byproduct: {operation: 'fp8Scales', bytesWith: (node, box) => scaleBytesOf(node, box.size[0]!)},
	compute(node, box, pointer, source) {
		const bytes = scaleBytesOf(node, box.size[0]!);
		withBuffer(bytes, scales => {
			quantiseBands(source, node, box, {scales, codes: pointer});
			source.writeByproduct?.(bytesAt(scales, bytes), scaleBytesOf(node, box.start[0]!));
		});
		return 0;
	},
};

const weightUnder = (node: OfWeight, box: Box): Box => elementsOfBlocks(box, blockOf(node), weightShapeOf(node));

export const fp8Scales: Operation<Settings> = {
	roundOut: ({shape}, box) => roundOutToBlocks(box, [1, shape[1]!], shape),
	inputBoxes: (node, box) => [weightUnder(node, box)],
	cost: ({shape}) => ({leastElements: shape[1], largeInputs: 0}),
	compute(node, box, pointer, source) {
		const weight = weightUnder(node, box);
		const rowsAtOnce = node.scaledBy === 'block' ? blockLength : Math.ceil((2 ** 20) / weight.size[1]!);
		for (let row = 0; row < weight.size[0]!; row += rowsAtOnce) {
			const scales = pointer + scaleBytesOf(node, row);
			quantiseBands(source, node, slice(weight, 0, row, Math.min(rowsAtOnce, weight.size[0]! - row)), {scales});
		}

		return 0;
	},
};

/** Finds the scales of whole bands and, if they are wanted, their codes. */
function quantiseBands(source: ValueSource, node: Encoded, box: Box, to: {scales: number; codes?: number}): void {
	const {raisePeaks, encodeE4M3} = kernels<Kernels>();
	const weight = node.inputs[0]!;
	const [rows, columns] = box.size as [number, number];
	const [bandRows, length] = blockOf(node);
	const [bands, across] = [Math.ceil(rows / bandRows), Math.ceil(columns / length)];
	const dtype = dtypeCodeOf(weight.dtype);
	const count = bands * across;
	const quantise = (values: number, factors: number, sums: number): void => {
		const parts = indices(bands).map(band => ({
			first: band * bandRows * columns,
			from: values + (band * bandRows * columns * widthOf(weight.dtype)),
			height: Math.min(bandRows, rows - (band * bandRows)),
			ownFactors: factors + (band * across * 4),
		}));
		singlesAt(factors, count).fill(0);
		for (const {from, height, ownFactors} of parts) {
			raisePeaks(dtype, from, height, columns, length, ownFactors);
		}

		if (!singlesAt(factors, count).every(peak => Number.isFinite(peak))) {
			const message = `${weight.name} holds a NaN or an Inf, so it cannot be quantised.`;
			throw new UserError('non-finite', message, {tensor: weight.name, files: source.filesOf(weight, box)});
		}

		const divides = node.scaledBy === 'row';
		(divides ? findRowScales : findBlockScales)(factors, count, {dtype: node.scaleDtype, pointer: to.scales});
		if (to.codes === undefined) {
			return;
		}

		doublesAt(sums, 2).fill(0);
		for (const {first, from, height, ownFactors} of parts) {
			encodeE4M3(dtype, divides, from, to.codes + first, height, columns, length, ownFactors, sums);
		}

		source.quantised.squares += doublesAt(sums, 2)[0]!;
		source.quantised.errorSquares += doublesAt(sums, 2)[1]!;
	};

	withWholeBox(source, weight, box, values => {
		withBuffers([count * 4, 16], ([factors, sums]) => {
			quantise(values, factors!, sums!);
		});
	});
}

type Scales = {dtype: FloatDtype; pointer: number};

/** Turns peaks into what the weights are multiplied by. Torch divides a number by a tensor through its reciprocal. */
function findBlockScales(peaks: number, count: number, scales: Scales): void {
	const factors = singlesAt(peaks, count);
	factors.set(factors.map(peak => Math.fround(1 / peak) * largestCode).map(each => Number.isFinite(each) ? each : 1));
	singlesAt(scales.pointer, count).set(factors.map(factor => 1 / factor));
}

/** Turns peaks into what the weights are divided by. */
function findRowScales(peaks: number, count: number, scales: Scales): void {
	const singles = {dtype: 'F32' as const, pointer: peaks};
	const change = (to: (value: number) => number): void => {
		singlesAt(peaks, count).set(singlesAt(peaks, count).map(value => to(value)));
		convertFloats(singles, scales, count);
		convertFloats(scales, singles, count);
	};

	change(peak => peak / largestCode);
	change(scale => scale === 0 ? epsilons[scales.dtype]! : scale);
}
