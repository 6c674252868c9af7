import {type Box, denseStrides, intersect, offsetOf, sameNumbers, volume} from '../../core/box.js';
import {widthOf} from '../../core/dtypes.js';
import {type View, isStored, isView} from '../../core/expression.js';
import {type InputPlacement, isContiguous, inputPlacements} from '../../core/placements.js';
import {evaluatedBox, inputsOf, operationOf} from '../operands.js';
import type {ValueSource} from '../operations/operation.js';
import type {StepExpression, StepTensor} from '../steps.js';
import {withBuffer, withoutOverrun} from './memory.js';
import type {Reader} from './reader.js';
import {copyInMemory, stridedCopy} from './strided-copy.js';
import {windowsOf} from './windows.js';

/** Evaluates boxes of expressions in a worker's memory. */
export class Evaluator implements ValueSource {
	/** How many finite values casts and sums have turned into Inf. */
	overflows = 0;
	quantised = {squares: 0, errorSquares: 0};
	writeByproduct: ValueSource['writeByproduct'];
	readonly windowsOf = windowsOf;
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

	evaluate(expression: StepExpression, box: Box, pointer: number): void {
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
				// The inputs add their own overflows meanwhile, which `+=` around the call would lose.
				const overflows = operationOf(expression).compute(expression, box, pointer, this);
				this.overflows += overflows;
			});
		}
	}

	filesOf(expression: StepExpression, box: Box): string[] {
		const pieces = inputsOf(expression, box)
			.flatMap(input => input.tensor.pieces.filter(piece => intersect(piece, input.box)));
		return [...new Set(pieces.map(({region}) => region.path))];
	}

	private rearrange(view: View<StepTensor>, box: Box, pointer: number): void {
		const placements = inputPlacements(view, box);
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
	private place({input, box, offset, strides}: InputPlacement<StepTensor>, pointer: number, evaluated = box): void {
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
}
