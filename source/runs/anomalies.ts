import type {StoredVerdict} from './ledger/records.js';
import type {DeadTensor} from './ledger/statistics.js';
import {describeChange, findJumps, modelJumpLimits, usualInterval} from './jumps.js';
import type {Row} from './rows.js';
import {positionOf} from './save.js';

/** Flags dead tensors, weights that have not moved, and a norm that jumps. `series` runs from oldest to newest. */
export function flagAnomalies(series: Row[]): void {
	const steps = new Map(series.map((row, index) => [row, positionOf(row.save) ?? index]));
	const verified = series.filter(({save}) => save.verdict?.status === 'ok');
	// Two saves of one step are expected to be the same.
	const rows = verified.filter((row, index) => steps.get(row) !== steps.get(verified[index - 1]!));
	const samples = rows.map(row => ({step: steps.get(row)!, norm: row.save.verdict?.norm ?? Number.NaN}));
	const jumps = new Set(findJumps(samples, usualInterval([...steps.values()]), modelJumpLimits));

	let deadFromStart: StoredVerdict['dead_tensors'];
	for (const [index, row] of rows.entries()) {
		const verdict = row.save.verdict!;
		const before = rows[index - 1]?.save;
		const [dead] = newlyDead(verdict.dead_tensors, deadFromStart);
		deadFromStart = stillDead(verdict.dead_tensors, deadFromStart);
		if (dead) {
			row.anomaly = `dead tensor: ${describeDead(dead)}`;
		} else if (verdict.signature && verdict.signature === before?.verdict?.signature) {
			row.anomaly = `same weights as ${before.name}`;
		} else if (jumps.has(index)) {
			row.anomaly = `norm ${describeChange(samples[index - 1]!.norm, samples[index]!.norm)}`;
		}
	}
}

const keyOf = ({tensor, expert}: DeadTensor): string => `${expert} ${tensor}`;

/**
The tensors that are dead now but were not before. Biases and LoRA matrices often begin as zeros, so with nothing to
compare with, only denormals count.
*/
export function newlyDead(dead: DeadTensor[] | undefined, before: DeadTensor[] | undefined): DeadTensor[] {
	const known = new Set(before?.map(tensor => keyOf(tensor)));
	return dead?.filter(tensor => before ? !known.has(keyOf(tensor)) : tensor.kind === 'denormals') ?? [];
}

function stillDead(dead: DeadTensor[] | undefined, before: DeadTensor[] | undefined): DeadTensor[] | undefined {
	const now = new Set(dead?.map(tensor => keyOf(tensor)));
	return dead && before ? before.filter(tensor => now.has(keyOf(tensor))) : dead ?? before;
}

/** `expert 2 of mlp.experts.w1`, or a tensor's plain name. */
export function nameOfPart({tensor, expert}: {tensor: string; expert?: number}): string {
	return expert === undefined ? tensor : `expert ${expert} of ${tensor}`;
}

export const describeDead = (dead: DeadTensor): string => `${nameOfPart(dead)} is all ${dead.kind}`;
