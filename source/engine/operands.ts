// What a box of an expression is made from. The schedule and the workers both ask here, so they always agree.
import {type Box, volume} from '../core/box.js';
import type {Tensor} from '../core/checkpoint.js';
import {type Computed, type Derived, type Expression, type Header, isStored, isView} from '../core/expression.js';
import {inputPlacements, withoutShortGaps} from '../core/placements.js';
import type {Operation} from './operations/operation.js';
import * as table from './operations/table.js';

/** A box of an expression. */
type Operand<Stored = Tensor> = {input: Expression<Stored>; box: Box};

type StoredBox<Stored> = {tensor: Stored; box: Box};

const operations = table as unknown as Record<string, Operation>;

export const operationOf = ({operation}: Computed<Header>): Operation => operations[operation]!;

/** The box that a worker evaluates when it needs `box`: the same, or a larger one that it then crops. */
export function evaluatedBox<Stored extends Header>(derived: Derived<Stored>, box: Box): Box {
	if (!isView(derived)) {
		return operationOf(derived).roundOut?.(derived, box) ?? box;
	}

	return derived.kind === 'reshape' ? withoutShortGaps(derived.inputs[0]!.shape, derived.shape, box) : box;
}

/** The boxes of its direct inputs that a box of an expression is made from. */
function operandsOf<Stored extends Header>(derived: Derived<Stored>, box: Box): Array<Operand<Stored>> {
	if (isView(derived)) {
		return inputPlacements(derived, box);
	}

	const boxes = operationOf(derived).inputBoxes?.(derived, box);
	return derived.inputs.map((input, index) => ({input, box: boxes?.[index] ?? box}));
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
export function inputsOf<Stored extends Header>(expression: Expression<Stored>, box: Box): Array<StoredBox<Stored>> {
	const stored: Array<StoredBox<Stored>> = [];
	visitOperands(expression, box, operand => {
		if (isStored(operand.input)) {
			stored.push({tensor: operand.input, box: operand.box});
		}
	});
	return stored;
}
