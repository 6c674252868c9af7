// How far the quantised weights are from their originals. The workers add that up as they encode.
import {groupBy} from '../core/collections.js';
import type {QuantisationFinding, WorkerFinding} from '../engine/steps.js';

/** Each figure is ‖decoded − original‖ / ‖original‖. */
export type QuantisationError = {relative_error: number; worst_tensor: string; worst_relative_error: number};

type Report = {details: Record<string, unknown>; lines: string[]};

/** Adds `quantisation_error` and a line for people, if anything was quantised. */
export function withQuantisationError<Kind extends Report>(report: Kind, findings: WorkerFinding[]): Kind {
	const measured = findings.filter(finding => finding.kind === 'quantisation');
	const [worst] = [...groupBy(measured, ({tensor}) => tensor)]
		.map(([tensor, parts]) => ({tensor, error: relativeError(parts)}))
		.toSorted((a, b) => (b.error - a.error) || (a.tensor < b.tensor ? -1 : 1));
	if (!worst) {
		return report;
	}

	const error: QuantisationError = {
		relative_error: relativeError(measured),
		worst_tensor: worst.tensor,
		worst_relative_error: worst.error,
	};
	const line = `The relative error is ${percent(error.relative_error)}, `
		+ `and at worst ${percent(worst.error)}, in ${worst.tensor}.`;
	return {...report, details: {...report.details, quantisation_error: error}, lines: [...report.lines, line]};
}

const percent = (share: number): string => `${(share * 100).toFixed(2)}%`;

// The last digits depend on the order of summing, so they are rounded away.
function relativeError(parts: QuantisationFinding[]): number {
	const squares = parts.reduce((sum, part) => sum + part.squares, 0);
	const errorSquares = parts.reduce((sum, part) => sum + part.errorSquares, 0);
	return squares === 0 ? 0 : Number(Math.sqrt(errorSquares / squares).toPrecision(4));
}
