// What `ckptop history --json` prints.
import * as v from 'valibot';
import {curvesSchema} from '../curves.js';

/** One value for each of `saves`, or null where that save was not measured. */
const perSave = v.array(v.nullable(v.number()));

/** A change is relative to the save before, and divided by the steps between the two. */
const normsSchema = v.object({name: v.string(), norms: perSave, changes: perSave});

const signSchema = v.object({
	tensor: v.string(),
	/** The index within a fused tensor of experts. */
	expert: v.optional(v.number()),
	step: v.number(),
	message: v.string(),
});

/** One event, however many tensors show it. */
const findingSchema = v.object({
	kind: v.picklist(['frozen', 'zeros', 'denormals', 'jump', 'non-finite']),
	/** The first of `tensors`, and its expert. Null if it is only about the whole model or the loss. */
	tensor: v.nullable(v.string()),
	expert: v.optional(v.number()),
	/** The first save that shows it, and that save's step. If only the log does so far, null and the logged step. */
	save: v.nullable(v.string()),
	step: v.number(),
	message: v.string(),
	/** Every tensor that shows it, earliest first. */
	tensors: v.array(signSchema),
});

/** `path` is null if the trainer has rotated it away. */
const saveSchema = v.object({name: v.string(), path: v.nullable(v.string()), step: v.number()});

export const historySchema = v.object({
	dir: v.string(),
	/** The files of the log that was taken. */
	logs: v.array(v.string()),
	curves: curvesSchema,
	/** How many saves are still to be read. It is 0 but in a partial result. */
	unread: v.number(),
	/** Oldest first. */
	saves: v.array(v.object({...saveSchema.entries, status: v.string(), norm: v.nullable(v.number())})),
	/** In a very wide model, tensors that differ only by an index share a row, whose name has `*` for the index. */
	layers: v.array(v.object({...normsSchema.entries, tensors: v.array(normsSchema)})),
	/** Earliest first. */
	findings: v.array(findingSchema),
	/** The last good save before the first finding. */
	last_good: v.nullable(saveSchema),
	resume: v.nullable(v.string()),
});

export type History = v.InferOutput<typeof historySchema>;
export type Finding = v.InferOutput<typeof findingSchema>;
