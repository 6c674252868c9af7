// The parts of the commands' `--json` results that the app shows.
import * as v from 'valibot';

const strings = v.array(v.string());
const fileSchema = v.object({name: v.string(), bytes: v.number()});

/** What became of each component of a resharded checkpoint. */
const receipt = {components: v.optional(v.record(v.string(), v.string()), {}), notes: v.optional(strings, [])};

/** Any command that has ended. */
export const jobResultSchema = v.object({
	dst: v.optional(v.string()),
	// For `diff` it is a list.
	tensors: v.fallback(v.optional(v.number()), undefined),
	bytes: v.optional(v.number()),
	seconds: v.optional(v.number()),
	equal: v.optional(v.boolean()),
	/** How the trainer loads what `--to` has written. */
	load_flags: v.nullish(strings),
	load_python: v.nullish(v.string()),
	load_note: v.nullish(v.string()),
	...receipt,
});

const mappingSchema = v.object({
	summary: v.string(),
	changes: v.array(v.object({kind: v.string(), count: v.number(), from: strings, to: strings})),
	dropped: v.array(v.object({name: v.string(), reason: v.string()})),
});

/** `export`, `average` or `reshard`, with `--dry-run`. */
export const planSchema = v.object({
	tensors: v.number(),
	bytes: v.number(),
	files: v.array(fileSchema),
	memory_needed: v.number(),
	memory_available: v.number(),
	/** A bucket has no such limit. */
	disk_free: v.nullable(v.number()),
	warnings: strings,
	/** The bytes of each rank. */
	shares: v.optional(v.array(v.number()), []),
	mapping: v.nullish(mappingSchema),
	...receipt,
});

export const inspectionSchema = v.object({
	format: v.string(),
	world_size: v.nullable(v.number()),
	valid_world_sizes: v.optional(v.array(v.number())),
	reshards_to: v.nullable(v.string()),
	has_optimizer: v.boolean(),
	export_family: v.nullable(v.string()),
	tensors: v.nullable(v.number()),
	weight_bytes: v.nullable(v.number()),
	dtypes: v.record(v.string(), v.number()),
	files: v.array(v.object({...fileSchema.entries, rank: v.nullable(v.number())})),
	warnings: strings,
	adapter: v.nullish(v.object({
		rank: v.nullable(v.number()),
		alpha: v.nullable(v.number()),
		targets: strings,
		base: v.nullable(v.string()),
		holds_base: v.nullable(v.boolean()),
		variants: strings,
	})),
	trainer: v.nullish(v.string()),
	parallel_sizes: v.nullish(v.record(v.string(), v.nullable(v.number()))),
	weights: v.optional(v.record(v.string(), v.object({dtype: v.string(), shape: v.array(v.number())}))),
});

export const comparisonSchema = v.object({
	equal: v.boolean(),
	compared: v.number(),
	only_in_a: strings,
	only_in_b: strings,
	mismatched: v.array(v.object({name: v.string(), a: v.string(), b: v.string()})),
	// JSON has null where a change is not a finite number.
	tensors: v.array(v.object({
		name: v.string(), equal: v.boolean(), relative_l2: v.nullable(v.number()), max_abs: v.nullable(v.number()),
	})),
});

const decisions = v.array(v.object({
	...fileSchema.entries,
	status: v.string(),
	/** The other files of the same save, such as its optimizer's. */
	companions: v.optional(strings, []),
	reason: v.nullish(v.string()),
}));

export const prunePlanSchema = v.object({deleted: decisions, kept: decisions, warnings: v.optional(strings, [])});

export type JobResult = v.InferOutput<typeof jobResultSchema>;
export type Plan = v.InferOutput<typeof planSchema>;
export type Inspection = v.InferOutput<typeof inspectionSchema>;
export type Comparison = v.InferOutput<typeof comparisonSchema>;
export type PrunePlan = v.InferOutput<typeof prunePlanSchema>;
