// Every scheme's decoding: (code − zero point) × scale in float32, rounded once. Scales may be quantised in turn.
import {type Box, denseStrides, volume, wholeBox} from '../../core/box.js';
import {type FloatDtype, widthOf} from '../../core/dtypes.js';
import {type Computed, type Expression, type Header, cast} from '../../core/expression.js';
import type {StepExpression} from '../steps.js';
import {type Code, bitsOf, expand, isHighFirst, withTable} from '../worker/codes.js';
import {dtypeCodeOf, kernels} from '../worker/kernels.js';
import {singlesAt} from '../worker/memory.js';
import {countNonFinite} from '../worker/scan.js';
import {blocksUnder, withBuffers} from './blocks.js';
import type {Operation, OperationNode, ValueSource} from './operation.js';

/** `divisor` is a tensor of one element. `factor` and `offset` follow it, each as a step in float32. */
type Extra = 'scales' | 'zeroPoints' | 'map' | 'divisor';

type Settings = {
	code: Code;
	/** How many values share a scale, along each axis. */
	block: number[];
	/** What the inputs after the codes are. */
	extras: Extra[];
	factor?: number;
	offset?: number;
};
type Decoded = OperationNode<Settings>;

/** The codes are packed along the last axis, into elements of any dtype. The caller has checked all shapes. */
export type Quantised = Omit<Settings, 'extras' | 'block'> & Partial<Record<Extra, Expression>> & {
	name: string;
	shape: number[];
	codes: Expression;
	block?: number[];
};

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	scaleBlocks: (
		dtype: number, from: number, to: number, count: number, firstLength: number, length: number,
		scales: number, zeroPoints: number,
	) => void;
	lookUpNibbles: (
		dtype: number, codes: number, to: number, count: number, firstLength: number, length: number,
		scales: number, zeroPoints: number, table: number, isHighFirst: boolean, spare: number,
	) => void;
	lookUpE4M3: (
		codes: number, to: number, count: number, firstLength: number, length: number,
		scales: number, table: number, spare: number,
	) => boolean;
	adjustSingles: (values: number, count: number, divisor: number, factor: number, offset: number) => void;
};

// As float32, so many values stay in the first level of the cache.
const runLength = 4096;

export function dequantise(quantised: Quantised, dtype: FloatDtype): Computed & Settings {
	const {name, shape, codes, code, block = shape, factor, offset} = quantised;
	const extras = (['scales', 'zeroPoints', 'map', 'divisor'] as const).filter(extra => quantised[extra]);
	const inputs = [codes, ...extras.map(extra => cast(quantised[extra]!, 'F32'))];
	return {name, dtype, shape, operation: 'dequantise', code, block, extras, factor, offset, inputs};
}

const operation: Operation<Settings> = {
	inputBoxes,
	cost: () => ({isInPlace: true, largeInputs: 0}),
	compute(decoded, box, pointer, source) {
		const boxes = inputBoxes(decoded, box);
		withAll(source, decoded.inputs, boxes, ([codes, ...others]) => {
			const extras = Object.fromEntries(decoded.extras.map((extra, index) => [extra, others[index]]));
			withTable(decoded.code, map => {
				decodeBox(decoded, box, {map, ...extras, codes: codes!, result: pointer});
			});
		});
		// Only float16 has so narrow a range that a sound weight can overflow it.
		return decoded.dtype === 'F16' ? countNonFinite({dtype: 'F16', pointer, count: volume(box.size)}).inf : 0;
	},
};

export default operation;

const codesPerElement = ({code, inputs}: Computed<Header> & Settings): number =>
	widthOf(inputs[0]!.dtype) * 8 / bitsOf(code);

function inputBoxes(decoded: Computed<Header> & Settings, box: Box): Box[] {
	const {block, extras, inputs} = decoded;
	const codes = blocksUnder(box, block.map(() => 1).with(-1, codesPerElement(decoded)));
	return [codes, ...extras.map((extra, index) =>
		extra === 'scales' || extra === 'zeroPoints' ? blocksUnder(box, block) : wholeBox(inputs[index + 1]!.shape))];
}

function withAll(source: ValueSource, inputs: StepExpression[], boxes: Box[], use: (at: number[]) => void): void {
	if (inputs.length === 0) {
		use([]);
		return;
	}

	source.withValues(inputs[0]!, boxes[0]!, first => {
		withAll(source, inputs.slice(1), boxes.slice(1), others => {
			use([first, ...others]);
		});
	});
}

type Pointers = Partial<Record<Extra, number>> & {codes: number; map: number; result: number};

/** Part of a row. Its first byte holds `skipped` earlier codes, and its first block has `firstLength` values. */
type Run = {
	codes: number;
	skipped: number;
	to: number;
	count: number;
	firstLength: number;
	length: number;
	scales: number;
	zeroPoints: number;
};

function decodeBox(decoded: Decoded, box: Box, pointers: Pointers): void {
	const {dtype, block} = decoded;
	const [width, bits] = [widthOf(dtype), bitsOf(decoded.code)];
	const [firstColumn, columns, length] = [box.start.at(-1)!, box.size.at(-1)!, block.at(-1)!];
	const perElement = codesPerElement(decoded);
	const skipped = firstColumn % perElement;
	const codesPerRow = Math.ceil((skipped + columns) / perElement) * perElement;

	withBuffers([runLength * 4, runLength * 4, 4], ([values, products, one]) => {
		singlesAt(one!, 1)[0] = 1;
		const decodeRun = runDecoder(decoded, pointers, values!, products!);
		for (const [row, firstBlock] of firstBlocksOfRows(box, block).entries()) {
			for (let column = 0; column < columns; column += runLength) {
				const count = Math.min(runLength, columns - column);
				const firstBit = ((row * codesPerRow) + skipped + column) * bits;
				const place = (firstColumn % length) + column;
				const blockAt = (firstBlock + Math.floor(place / length)) * 4;
				decodeRun({
					codes: pointers.codes + Math.floor(firstBit / 8),
					skipped: (firstBit % 8) / bits,
					to: pointers.result + (((row * columns) + column) * width),
					count,
					// A whole block may be longer than 32 bits can count.
					firstLength: Math.min(count, length - (place % length)),
					length: Math.min(count, length),
					scales: pointers.scales === undefined ? one! : pointers.scales + blockAt,
					zeroPoints: pointers.zeroPoints === undefined ? 0 : pointers.zeroPoints + blockAt,
				});
			}
		}
	});
}

/** Looking products up is several times as fast as computing each, but it does not suit every code, dtype and run. */
function runDecoder(decoded: Decoded, pointers: Pointers, values: number, products: number): (run: Run) => void {
	const {scaleBlocks, lookUpNibbles, lookUpE4M3, adjustSingles} = kernels<Kernels>();
	// Adding −0 changes nothing, not even the sign of a zero.
	const {code, dtype, block, factor = 1, offset = -0} = decoded;
	const [{map}, dtypeCode, highFirst] = [pointers, dtypeCodeOf(dtype), isHighFirst(code)];
	const divisor = pointers.divisor === undefined ? 1 : singlesAt(pointers.divisor, 1)[0]!;
	const isAdjusted = divisor !== 1 || factor !== 1 || offset !== 0;
	const looksUpNibbles = !isAdjusted && dtype !== 'F32' && bitsOf(code) === 4 && block.at(-1)! % 2 === 0;
	const looksUpE4M3 = !isAdjusted && dtype === 'BF16' && code === 'e4m3' && pointers.zeroPoints === undefined;

	return ({codes, skipped, to, count, firstLength, length, scales, zeroPoints}) => {
		if (looksUpNibbles && skipped === 0) {
			lookUpNibbles(dtypeCode, codes, to, count, firstLength, length, scales, zeroPoints, map, highFirst, values);
			return;
		}

		if (looksUpE4M3 && lookUpE4M3(codes, to, count, firstLength, length, scales, map, values)) {
			return;
		}

		expand(code, codes, values, skipped + count, map);
		const from = values + (skipped * 4);
		if (isAdjusted) {
			scaleBlocks(dtypeCodeOf('F32'), from, products, count, firstLength, length, scales, zeroPoints);
			adjustSingles(products, count, divisor, factor, offset);
			kernels().narrow(dtypeCode, products, to, count, 1);
		} else {
			scaleBlocks(dtypeCode, from, to, count, firstLength, length, scales, zeroPoints);
		}
	};
}

/** For each row of a box, the index of its first block among the blocks under the box. */
function firstBlocksOfRows(box: Box, block: number[]): number[] {
	const blocks = blocksUnder(box, block);
	let firsts = [0];
	for (const [axis, stride] of denseStrides(blocks.size).slice(0, -1).entries()) {
		const steps = Array.from({length: box.size[axis]!}, (_, index) =>
			(Math.floor((box.start[axis]! + index) / block[axis]!) - blocks.start[axis]!) * stride);
		firsts = firsts.flatMap(first => steps.map(step => first + step));
	}

	return firsts;
}
