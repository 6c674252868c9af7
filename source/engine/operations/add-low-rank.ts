import {type Box, sameNumbers, slice, volume, windows} from '../../core/box.js';
import {type FloatDtype, isFloat, widthOf} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import {type Computed, type Expression, cast, headerOf, shapeMismatch} from '../../core/expression.js';
import {formatShape} from '../../core/text.js';
import type {StepExpression} from '../steps.js';
import {dtypeCodeOf, kernels} from '../worker/kernels.js';
import {withBuffer} from '../worker/memory.js';
import {countNonFinite} from '../worker/scan.js';
import type {Operation, OperationNode, ValueSource} from './operation.js';

type Settings = {
	scale: number;
	/** The update is rounded to this before it is added. */
	updateDtype: FloatDtype;
};
type LowRankSum = OperationNode<Settings>;

type LowRankUpdate = Settings & {
	/** [..., rows, rank], which LoRA calls B. */
	up: Expression;
	/** [..., rank, columns], which LoRA calls A. */
	down: Expression;
};

/* eslint max-params: off -- WebAssembly takes only numbers. */
type Kernels = {
	packPanels: (down: number, panels: number, rank: number, columns: number) => void;

	addLowRank: (
		dtype: number, updateDtype: number, weights: number, stride: number, rows: number, columns: number,
		up: number, panels: number, rank: number, scale: number,
	) => void;
};

// Each window reads `down` again, which costs about as much as updating 16 rows.
const rowsPerWindow = 256;

// The kernel's panels are this wide, and the last one is filled up.
const panelColumns = 8;

// The most values of a factor in memory at once, whatever the rank.
const mostFactorElements = 2 ** 18;

/** `weights + (up @ down) * scale`, computed in float32 and rounded to the weights' dtype. Leading axes are a batch. */
export function addLowRank(weights: Expression, update: LowRankUpdate): Computed & Settings {
	const {up, down, scale, updateDtype} = update;
	const rank = up.shape.at(-1) ?? 0;
	const fits = isFloat(weights.dtype) && weights.dtype !== 'F64' && weights.shape.length >= 2 && rank > 0
		&& sameNumbers(up.shape, weights.shape.with(-1, rank))
		&& sameNumbers(down.shape, weights.shape.with(-2, rank));
	if (!fits) {
		throw shapeMismatch(weights, `updated by a product of ${formatShape(up.shape)} and ${formatShape(down.shape)}`);
	}

	const inputs = [weights, cast(up, 'F32'), cast(down, 'F32')];
	return {...headerOf(weights), operation: 'addLowRank', scale, updateDtype, inputs};
}

const operation: Operation<Settings> = {
	inputBoxes({inputs}, box) {
		const {up, down} = factorBoxes(box, inputs[1]!.shape.at(-1)!);
		return [box, up, down];
	},
	cost: ({shape}) => ({isInPlace: true, blockElements: rowsPerWindow * shape.at(-1)!, largeInputs: 1}),
	compute(sum, box, pointer, source) {
		source.evaluate(sum.inputs[0]!, box, pointer);
		// Only float16 has so narrow a range that a finite update can overflow it.
		const countInfinite = (): number =>
			sum.dtype === 'F16' ? countNonFinite({dtype: 'F16', pointer, count: volume(box.size)}).inf : 0;
		const infiniteBefore = countInfinite();
		addUpdate(source, sum, box, pointer);
		return countInfinite() - infiniteBefore;
	},
};

export default operation;

/** The boxes of the two factors whose product is a box of a low-rank update. */
function factorBoxes({start, size}: Box, rank: number): {up: Box; down: Box} {
	return {
		up: {start: start.with(-1, 0), size: size.with(-1, rank)},
		down: {start: start.with(-2, 0), size: size.with(-2, rank)},
	};
}

/** Adds the update to a box of the weights, which lies at `pointer`. */
function addUpdate(source: ValueSource, sum: LowRankSum, box: Box, pointer: number): void {
	const [, up, down] = sum.inputs as [StepExpression, StepExpression, StepExpression];
	const rank = up.shape.at(-1)!;
	const width = widthOf(sum.dtype);
	const [rowAxis, columnAxis] = [box.size.length - 2, box.size.length - 1];
	const [rows, columns] = box.size.slice(-2) as [number, number];
	const mostLength = Math.max(1, Math.floor(mostFactorElements / rank));
	const dtypes = [dtypeCodeOf(sum.dtype), dtypeCodeOf(sum.updateDtype)] as const;

	let first = pointer;
	for (const band of windows(box, Math.min(rows, mostLength) * columns)) {
		const bandRows = band.size[rowAxis]!;
		const bandPointer = first;
		withFactor(source, up, factorBoxes(band, rank).up, upValues => {
			for (let column = 0; column < columns; column += mostLength) {
				const count = Math.min(mostLength, columns - column);
				withPanels(source, down, factorBoxes(slice(band, columnAxis, column, count), rank).down, panels => {
					const weights = [bandPointer + (column * width), columns * width, bandRows, count] as const;
					kernels<Kernels>().addLowRank(...dtypes, ...weights, upValues, panels, rank, sum.scale);
				});
			}
		});
		first += volume(band.size) * width;
	}
}

function withPanels(source: ValueSource, down: StepExpression, box: Box, use: (pointer: number) => void): void {
	const [rank, columns] = box.size.slice(-2) as [number, number];
	withBuffer(rank * (columns + panelColumns) * 4, panels => {
		withFactor(source, down, box, values => {
			kernels<Kernels>().packPanels(values, panels, rank, columns);
		});
		use(panels);
	});
}

/** Lends `use` a box of a factor, after refusing a NaN or Inf, which would spread over whole rows or columns. */
export function withFactor(source: ValueSource, factor: StepExpression, box: Box, use: (at: number) => void): void {
	source.withValues(factor, box, pointer => {
		const {nan, inf} = countNonFinite({dtype: factor.dtype, pointer, count: volume(box.size)});
		if (nan + inf > 0) {
			const message = `${factor.name} holds ${nan > 0 ? 'a NaN' : 'an Inf'}, so the adapter cannot be merged.`;
			throw new UserError('non-finite-adapter', message, {tensor: factor.name});
		}

		use(pointer);
	});
}
