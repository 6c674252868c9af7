import {type Box, volume, wholeBox} from './box.js';
import {type Derived, type Expression, type Header, isStored, isView} from './expression.js';
import type {Tensor} from './checkpoint.js';
import {placementsOf, withoutShortGaps} from './placements.js';

/** A box of an expression. */
export type Operand<Stored = Tensor> = {input: Expression<Stored>; box: Box};

/** The box that a worker evaluates when it needs `box`: the same, or a larger one that it then crops. */
export function evaluatedBox<Stored extends Header>(derived: Derived<Stored>, box: Box): Box {
	if (derived.operation === 'setNorms' && derived.axis === 0) {
		return {start: box.start.with(1, 0), size: box.size.with(1, derived.shape[1]!)};
	}

	return derived.operation === 'reshape' ? withoutShortGaps(derived.inputs[0]!.shape, derived.shape, box) : box;
}

/** The boxes of the two factors whose product is a box of a low-rank update. */
export function factorBoxes({start, size}: Box, rank: number): {up: Box; down: Box} {
	return {
		up: {start: start.with(-1, 0), size: size.with(-1, rank)},
		down: {start: start.with(-2, 0), size: size.with(-2, rank)},
	};
}

/** The boxes of its direct inputs that a box of an expression is made from. */
function operandsOf<Stored extends Header>(derived: Derived<Stored>, box: Box): Array<Operand<Stored>> {
	if (isView(derived)) {
		return placementsOf(derived, box);
	}

	let boxes = derived.inputs.map(() => box);
	if (derived.operation === 'addLowRank') {
		const {up, down} = factorBoxes(box, derived.inputs[1]!.shape.at(-1)!);
		boxes = [box, up, down];
	} else if (derived.operation === 'setNorms') {
		const {axis, shape} = derived;
		boxes = [axis === 0 ? box : wholeBox(shape), {start: [box.start[axis]!], size: [box.size[axis]!]}];
	}

	return derived.inputs.map((input, index) => ({input, box: boxes[index]!}));
}

/** Calls `visit` with a box of an expression, and then with everything that it is made from. */
export function visitOperands<Stored extends Header>(
	input: Expression<Stored>,
	box: Box,
	visit: (operand: Operand<Stored>) => void,
): void {
	if (volume(box.size) === 0) {
		return;
	}

	visit({input, box});
	if (!isStored(input)) {
		for (const operand of operandsOf(input, evaluatedBox(input, box))) {
			visitOperands(operand.input, operand.box, visit);
		}
	}
}

/** The boxes of stored tensors that are read to evaluate a box of an expression. */
export function inputsOf(expression: Expression, box = wholeBox(expression.shape)): Array<{tensor: Tensor; box: Box}> {
	const stored: Array<{tensor: Tensor; box: Box}> = [];
	visitOperands(expression, box, operand => {
		if (isStored(operand.input)) {
			stored.push({tensor: operand.input, box: operand.box});
		}
	});
	return stored;
}
