import {type Box, volume, wholeBox} from './box.js';
import {type Derived, type Expression, type Header, isStored, isView} from './expression.js';
import type {Tensor} from './model.js';
import {placementsOf, withoutShortGaps} from './placements.js';

/** A box of an expression. */
export type Operand<Stored = Tensor> = {input: Expression<Stored>; box: Box};

/** The box that a worker evaluates when it needs `box`: the same, or a larger one that it then crops. */
export function evaluatedBox<Stored extends Header>(derived: Derived<Stored>, box: Box): Box {
	return derived.operation === 'reshape' ? withoutShortGaps(derived.inputs[0]!.shape, derived.shape, box) : box;
}

/** The boxes of its direct inputs that a box of an expression is made from. */
export function operandsOf<Stored extends Header>(derived: Derived<Stored>, box: Box): Array<Operand<Stored>> {
	return isView(derived) ? placementsOf(derived, box) : derived.inputs.map(input => ({input, box}));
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
