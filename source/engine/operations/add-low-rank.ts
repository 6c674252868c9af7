import {type Box, slice, volume, windows} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {UserError} from '../../core/errors.js';
import type {Computed} from '../../core/expression.js';
import {factorBoxes} from '../../core/inputs.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {dtypeCodeOf, kernels} from '../worker/kernels.js';
import {withBuffer} from '../worker/memory.js';
import {countNonFinite} from '../worker/scan.js';
import type {ValueSource} from '../worker/values.js';

type LowRankSum = Computed<StepTensor> & {operation: 'addLowRank'};

// The kernel's panels are this wide, and the last one is filled up.
const panelColumns = 8;

// The most values of a factor in memory at once, whatever the rank.
const mostFactorElements = 2 ** 18;

/** Adds the low-rank update to a box of the weights, which lies at `pointer`. */
export function addUpdate(source: ValueSource, sum: LowRankSum, box: Box, pointer: number): void {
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
					kernels.addLowRank(...dtypes, ...weights, upValues, panels, rank, sum.scale);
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
			kernels.packPanels(values, panels, rank, columns);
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
