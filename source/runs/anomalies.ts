import type {StoredVerdict} from './ledger/verdicts.js';
import type {DeadTensor} from './ledger/statistics.js';
import {describeChange, findJumps, modelJumpLimits, usualInterval} from './jumps.js';
import type {Row} from './rows.js';
import {positionOf} from './save.js';

/**
Flags ruined weights, dead tensors, weights that have not moved, and a norm that jumps.
`series` runs from oldest to newest.
*/
export function flagAnomalies(series: Row[]): void {
	const steps = new Map(series.map((row, index) => [row, positionOf(row.save) ?? index]));
	const rows = series.filter(({save}) => save.verdict?.status === 'ok');
	const samples = rows.map(row => ({step: steps.get(row)!, norm: row.save.verdict?.norm ?? Number.NaN}));
	const jumps = new Set(findJumps(samples, usualInterval([...steps.values()]), modelJumpLimits));

	let deadFromStart: StoredVerdict['dead_tensors'];
	const infiniteFromStart = rows[0]?.save.verdict?.infinite_tensors;
	for (const [index, row] of rows.entries()) {
		const verdict = row.save.verdict!;
		// Two saves of one step are expected to be the same.
		const before = steps.get(row) === steps.get(rows[index - 1]!) ? undefined : rows[index - 1]?.save;
		const dead = newlyDead(verdict.dead_tensors, deadFromStart);
		deadFromStart = stillDead(verdict.dead_tensors, deadFromStart);
		row.ruin = ruinOf(verdict, dead, infiniteFromStart);
		if (dead[0]) {
			row.anomaly = `dead tensor: ${describeDead(dead[0])}`;
		} else if (row.ruin !== undefined) {
			row.anomaly = row.ruin;
		} else if (hasLearnedNothing(verdict, row.save.metadata?.step)) {
			row.anomaly = 'untrained adapter: every lora_B is still zero';
			row.isUnchanged = true;
		} else if (verdict.signature && verdict.signature === before?.verdict?.signature) {
			row.anomaly = `same weights as ${before.name}`;
			row.isUnchanged = true;
		} else if (jumps.has(index)) {
			row.anomaly = `norm ${describeChange(samples[index - 1]!.norm, samples[index]!.norm)}`;
			row.isJump = true;
		}
	}
}

/** A warm-up gives the first step a learning rate of 0. A save that records no step is taken for a final one. */
export function hasLearnedNothing(verdict: StoredVerdict, step: number | null | undefined): boolean {
	return verdict.is_untrained_adapter === true && (step ?? Infinity) > 1;
}

// A buffer may be reset, and ReLoRA sets lora_B to zero again after each merge.
const mayReturnToZero = /bias|lora_(?:embedding_)?[AB]|running_|mask|state|amax|count|num_|step|scale/;
const isWeightName = /(?:^|[._/])(?:weight|kernel)$/;

const isRuinous = ({tensor, expert}: DeadTensor): boolean => expert === undefined && !mayReturnToZero.test(tensor);

/** A mask holds infinities from the start, but a weight never does. */
function ruinOf(verdict: StoredVerdict, died: DeadTensor[], infiniteFromStart: string[] = []): string | undefined {
	const infinite = verdict.infinite_tensors
		?.find(name => isWeightName.test(name) || !infiniteFromStart.includes(name));
	const dead = died.find(tensor => isRuinous(tensor));
	if (infinite !== undefined) {
		return `${infinite} has infinite values`;
	}

	const isAllZero = verdict.norm === 0 && Boolean(verdict.dead_tensors?.length);
	return isAllZero ? 'all its weights are zero' : dead && describeDead(dead);
}

/** Whether it takes an earlier save to tell if this one's weights are ruined. */
export function needsReference({save: {verdict}}: Pick<Row, 'save'>): boolean {
	const hasInfinite = Boolean(verdict?.infinite_tensors?.length);
	return hasInfinite || verdict?.dead_tensors?.some(tensor => isRuinous(tensor)) === true;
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
