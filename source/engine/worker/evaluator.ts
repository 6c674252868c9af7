import {type Box, denseStrides, intersect, offsetOf, sameNumbers, volume} from '../../core/box.js';
import {type FloatDtype, widthOf} from '../../core/dtypes.js';
import {type Computed, type View, isStored, isView} from '../../core/expression.js';
import {evaluatedBox} from '../../core/inputs.js';
import {type Placement, isContiguous, placementsOf} from '../../core/placements.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {convert} from './floats.js';
import {addUpdate} from '../operations/add-low-rank.js';
import {bytesAt, withBuffer, withoutOverrun} from './memory.js';
import type {Reader} from './reader.js';
import {countNonFinite} from './scan.js';
import {setNormsInto} from '../operations/set-norms.js';
import {copyInMemory, stridedCopy} from './strided-copy.js';
import {sumInto} from '../operations/weighted-sum.js';
import {windowsOf} from './windows.js';

/** Evaluates boxes of expressions in a worker's memory. */
export class Evaluator {
	/** How many finite values casts and sums have turned into Inf. */
	overflows = 0;
	private readonly reader: Reader;

	constructor(reader: Reader) {
		this.reader = reader;
	}

	/** Lends `use` a box of an expression in row-major order. The box is at most a window; see `windowsOf`. */
	withValues<Result>(expression: StepExpression, box: Box, use: (pointer: number) => Result): Result {
		return withBuffer(volume(box.size) * widthOf(expression.dtype), pointer => {
			this.evaluate(expression, box, pointer);
			return use(pointer);
		});
	}

	private evaluate(expression: StepExpression, box: Box, pointer: number): void {
		if (isStored(expression)) {
			this.reader.read(expression, box, pointer);
			return;
		}

		const evaluated = evaluatedBox(expression, box);
		if (!sameNumbers(evaluated.size, box.size)) {
			this.place({input: expression, box, offset: 0, strides: denseStrides(box.size)}, pointer, evaluated);
		} else if (isView(expression)) {
			this.rearrange(expression, box, pointer);
		} else {
			withoutOverrun(pointer + (volume(box.size) * widthOf(expression.dtype)), () => {
				this.compute(expression, box, pointer);
			});
		}
	}

	private rearrange(view: View<StepTensor>, box: Box, pointer: number): void {
		const placements = placementsOf(view, box);
		// Otherwise whatever the buffer held before would be taken for the missing elements.
		if (placements.reduce((sum, placement) => sum + volume(placement.box.size), 0) !== volume(box.size)) {
			throw new Error(`The inputs of ${view.name} do not cover it.`);
		}

		for (const placement of placements) {
			if (isContiguous(placement)) {
				this.evaluate(placement.input, placement.box, pointer + (placement.offset * widthOf(view.dtype)));
			} else {
				this.place(placement, pointer);
			}
		}
	}

	/** Evaluates `evaluated` a window at a time, and copies what lies within the placement's box to its place. */
	private place({input, box, offset, strides}: Placement<StepTensor>, pointer: number, evaluated = box): void {
		const width = widthOf(input.dtype);
		const targetStrides = strides.map(stride => stride * width);
		for (const window of windowsOf(input, evaluated)) {
			const part = intersect(window, box);
			if (!part) {
				continue;
			}

			const windowStrides = denseStrides(window.size).map(stride => stride * width);
			const target = pointer + (offset * width) + offsetOf(part.start, box.start, targetStrides);
			this.withValues(input, window, values => {
				const source = values + offsetOf(part.start, window.start, windowStrides);
				copyInMemory(stridedCopy(part.size, windowStrides, targetStrides, width), source, target);
			});
		}
	}

	private compute(computed: Computed<StepTensor>, box: Box, pointer: number): void {
		const count = volume(box.size);
		switch (computed.operation) {
			case 'zeros': {
				bytesAt(pointer, count * widthOf(computed.dtype)).fill(0);
				break;
			}

			case 'cast': {
				const input = computed.inputs[0]!;
				this.withValues(input, box, values => {
					const from = {dtype: input.dtype as FloatDtype, pointer: values, count};
					const to = {dtype: computed.dtype as FloatDtype, pointer, count};
					convert(from, to, count);
					const canOverflow = widthOf(to.dtype) <= widthOf(from.dtype);
					const infinite = canOverflow ? countNonFinite(to).inf : 0;
					this.overflows += infinite === 0 ? 0 : infinite - countNonFinite(from).inf;
				});
				break;
			}

			case 'weightedSum': {
				const overflows = sumInto(this, computed, box, pointer);
				this.overflows += overflows;
				break;
			}

			case 'addLowRank': {
				this.evaluate(computed.inputs[0]!, box, pointer);
				// Only float16 has so narrow a range that a finite update can overflow it.
				const countInfinite = (): number =>
					computed.dtype === 'F16' ? countNonFinite({dtype: 'F16', pointer, count}).inf : 0;
				const infiniteBefore = countInfinite();
				addUpdate(this, computed, box, pointer);
				this.overflows += countInfinite() - infiniteBefore;
				break;
			}

			case 'setNorms': {
				setNormsInto(this, computed, box, pointer);
				break;
			}
		}
	}
}
