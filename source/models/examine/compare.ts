import type {Expression} from '../../core/expression.js';
import type {Control} from '../../engine/control.js';
import {readingPlan} from '../../engine/plan.js';
import {runPlan} from '../../engine/run.js';
import type {Comparison} from '../../engine/steps.js';

/** Compares pairs of tensors that have the same shape. */
export async function compareTensors(
	pairs: Array<[Expression, Expression]>,
	control: Control,
	{phase, verify}: {phase: string; verify: boolean},
): Promise<Comparison[]> {
	const unchanged = {squares: 0, changeSquares: 0, largestChange: 0};
	const totals = pairs.map(([a, b]) => ({isEqual: a.dtype === b.dtype, ...unchanged}));
	await runPlan(readingPlan(pairs.map(tensors => ({kind: 'compare', tensors})), verify), control, {
		phase,
		onFinding(finding) {
			if (finding.kind === 'compare') {
				const total = totals[finding.measurement]!;
				total.isEqual &&= finding.isEqual;
				total.squares += finding.squares;
				total.changeSquares += finding.changeSquares;
				total.largestChange = Math.max(total.largestChange, finding.largestChange);
			}
		},
	});
	return totals;
}
