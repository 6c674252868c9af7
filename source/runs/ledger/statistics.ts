// What verification measures of each weight, and which of those figures are out of the ordinary.
import * as v from 'valibot';

// JSON has no NaN or Infinity, and writes null for them.
const measures = {norm: v.nullable(v.number()), max_abs: v.nullable(v.number()), nan: v.number(), inf: v.number()};

/** By tensor name. */
export const statisticsSchema = v.record(v.string(), v.object({
	...measures,
	dtype: v.optional(v.string()),
	checksum: v.optional(v.number()),
	experts: v.optional(v.array(v.object(measures))),
}));

export type Statistics = v.InferOutput<typeof statisticsSchema>;

/** A tensor, or one expert of a fused tensor, whose values are all zero or too small to have any effect. */
export const deadTensorSchema = v.object({
	tensor: v.string(),
	expert: v.optional(v.number()),
	kind: v.picklist(['zeros', 'denormals']),
});

export type DeadTensor = v.InferOutput<typeof deadTensorSchema>;

const smallestNormalFloat32 = 2 ** -126;

type Extremes = Pick<Statistics[string], 'max_abs' | 'nan' | 'inf'>;

export function deadKindOf({max_abs: largest, nan, inf}: Extremes): DeadTensor['kind'] | undefined {
	if (largest !== null && largest < smallestNormalFloat32 && nan + inf === 0) {
		return largest === 0 ? 'zeros' : 'denormals';
	}

	return undefined;
}

/** Counters and masks are often zero, so only floating-point tensors can be dead. */
export const hasFloatDtype = ({dtype = 'F32'}: {dtype?: string}): boolean => /^B?F\d/.test(dtype);

export function deadTensorsIn(statistics: Statistics): DeadTensor[] {
	return Object.keys(statistics).flatMap(tensor => {
		const measured = statistics[tensor]!;
		const parts = hasFloatDtype(measured) ? measured.experts ?? [measured] : [];
		return parts.flatMap((part, index) => {
			const kind = deadKindOf(part);
			return kind ? {tensor, expert: measured.experts && index, kind} : [];
		});
	});
}

export function infiniteTensorsIn(statistics: Statistics): string[] {
	return Object.keys(statistics).filter(name => statistics[name]!.inf > 0);
}

// The factor that LoRA starts as zeros, as peft, torchtune and diffusers name it. An embedding's is its A.
const zeroedFactor = /(?:^|\.)lora(?:_[Bb]|_embedding_A|[._]up)(?:\.|$)/;

/** Whether there are LoRA factors, and they add nothing to the base. */
export function isUntrainedAdapter(statistics: Statistics): boolean {
	const factors = Object.keys(statistics).filter(name => zeroedFactor.test(name));
	return factors.length > 0 && factors.every(name => deadKindOf(statistics[name]!) === 'zeros');
}
