// What `ckptop history --json` prints.
import * as v from 'valibot';
import {curvesSchema} from '../curves.js';

/** One value for each of `saves`, or null where that save was not measured. */
const perSave = v.array(v.nullable(v.number()));

/** A change is relative to the save before, and divided by the steps between the two. */
const normsSchema = v.object({name: v.string(), norms: perSave, changes: perSave});

const findingSchema = v.object({
	kind: v.picklist(['frozen', 'zeros', 'denormals', 'jump', 'non-finite']),
	/** Null if it is about the whole model or the loss. */
	tensor: v.nullable(v.string()),
	/** The index within a fused tensor of experts. */
	expert: v.optional(v.number()),
	/** The first save that shows it, and that save's step. */
	save: v.string(),
	step: v.number(),
	message: v.string(),
});

/** `path` is null if the trainer has rotated it away. */
const saveSchema = v.object({name: v.string(), path: v.nullable(v.string()), step: v.number()});

export const historySchema = v.object({
	dir: v.string(),
	curves: curvesSchema,
	/** Oldest first. */
	saves: v.array(v.object({...saveSchema.entries, status: v.string(), norm: v.nullable(v.number())})),
	layers: v.array(v.object({...normsSchema.entries, tensors: v.array(normsSchema)})),
	/** Earliest first. */
	findings: v.array(findingSchema),
	/** The last good save before the first finding. */
	last_good: v.nullable(saveSchema),
	resume: v.nullable(v.string()),
});

export type History = v.InferOutput<typeof historySchema>;
export type Finding = v.InferOutput<typeof findingSchema>;
