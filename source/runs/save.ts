import * as v from 'valibot';
import type {FormatName} from '../core/checkpoint.js';
import {type FileSummary, summariseFiles} from '../saves/file-summary.js';
import {isNamedAsSave, mayBeSaveFile} from '../saves/names.js';
import type {StoredVerdict} from './ledger/verdicts.js';
import type {Entry} from './entries.js';
import type {Score} from './ledger/scores.js';

// JSON turns a NaN into null.
const finiteNumber = v.fallback(v.optional(v.number()), undefined);

const textOrNull = v.fallback(v.nullish(v.string(), null), null);

export const forgeVersionSchema = v.object({
	tag: textOrNull,
	dtype: textOrNull,
	shards: v.fallback(v.nullish(v.number(), null), null),
	parent: textOrNull,
});

/** What a save's metadata says. It is plain data, since it is read by child processes and kept between listings. */
export const saveMetadataSchema = v.object({
	/** Absent if the files are in no format that we read, or not yet. */
	format: v.optional(v.custom<FormatName>(name => typeof name === 'string')),
	/** Where its models lie: one place, or verl's actor and critic. */
	sources: v.array(v.string()),
	step: finiteNumber,
	worldSize: finiteNumber,
	/** How many pieces its weights are in, which says how costly this was to read. */
	pieces: finiteNumber,
	loss: finiteNumber,
	problem: v.optional(v.object({status: v.picklist(['incomplete', 'corrupt', 'non-finite']), message: v.string()})),
	/** Why the metadata could not be read, where the checkpoint is not at fault. */
	error: v.optional(v.string()),
	/** The error is the storage's, such as an I/O error or a 503. The save may be the run's best, or its worst. */
	isUnreadable: v.optional(v.boolean()),
	/** What the trainer would need to resume and not find, such as `optimizer state`. */
	lacks: v.optional(v.array(v.string())),
	/** What users call the trainer that wrote it. */
	trainer: v.optional(v.string()),
	/** Whatever its name says, it is a run of a sweep, or only the unknown files of a save that was pruned. */
	isNoSave: v.optional(v.boolean()),
	/** It holds a LoRA adapter, and no base model. */
	isAdapter: v.optional(v.boolean()),
	/** The scheme in which its weights are quantised. */
	quantisation: v.optional(v.string()),
	/** What the trainer measured on these weights. */
	metrics: v.optional(v.record(v.string(), v.number())),
	/** Why the trainer's record or log could not be parsed, so that some of its metrics may be missing. */
	unparsed: v.optional(v.string()),
	/** The metric by which the trainer picks its best save. */
	monitor: v.optional(v.object({name: v.string(), mode: v.optional(v.picklist(['min', 'max']))})),
	/** Ids that have the same basis and differ are those of different runs. */
	runId: v.optional(v.object({basis: v.string(), id: v.string()})),
	/** The length and the digest of the log that it holds. */
	logMark: v.optional(v.object({rows: v.number(), digest: v.string()})),
	/** The step at which training is to end. */
	plannedSteps: finiteNumber,
	/** Its place in a log that counts batches or samples. */
	batches: finiteNumber,
	samples: finiteNumber,
	/** Training had reached its end. */
	isFinished: v.optional(v.boolean()),
	/** Changes when the weights are written again, but not when the save is moved, or other files are added. */
	identity: v.optional(v.string()),
	copyTraits: v.optional(v.object({
		temporary: v.array(v.string()),
		holes: v.array(v.string()),
		parts: v.record(v.string(), v.string()),
		rankCounts: v.record(v.string(), v.number()),
		isWorldSizeUnknown: v.optional(v.boolean()),
	})),
	details: v.optional(forgeVersionSchema),
});

export type SaveMetadata = v.InferOutput<typeof saveMetadataSchema>;

/** What a pin's record says of the save that it was made from. */
export type PinOrigin = {run: string; score: Score};

/** An entry of a run, with as much as is known of it. The metadata and the verdict belong to the summary's stamp. */
export type Save = Entry & {
	fileSummary?: FileSummary;
	metadata?: SaveMetadata;
	verdict?: StoredVerdict;
	/** It is a pin, which stands in for a save that the run no longer has. */
	isPin?: boolean;
	/** It has a pin's record, whether it stands in for a save or its kept directory is being read as a run. */
	origin?: PinOrigin;
	/** When its files last changed. It lies in the future if the file server's clock is ahead of ours. */
	changedAt: number;
};

/** A copying tool or `touch` can set an mtime in the future, but not a ctime. */
export function changeTimeOf({modifiedAt, changedAt = modifiedAt}: FileSummary, now: number): number {
	return modifiedAt > now ? Math.min(modifiedAt, changedAt) : modifiedAt;
}

/** The step that it records, or else the one in its name. */
export function stepOf({metadata, kind, number}: Save): number | undefined {
	return metadata?.step ?? (kind === 'step' || kind === 'staging' ? number : undefined);
}

/** Its position on a chart: its step, or the number in its name where it records none. */
export const positionOf = (save: Save): number | undefined => stepOf(save) ?? save.number;

/** An empty `step_100` is about to be a checkpoint, but `logs` or `model_7` is one only if its contents say so. */
export function isListed(save: Save): boolean {
	const {kind, name, metadata} = save;
	if (metadata?.isNoSave) {
		return false;
	}

	if ((kind !== 'other' && kind !== 'numbered') || metadata?.format !== undefined) {
		return true;
	}

	// What cannot be read must not drop out of the run, if its name is one that a save might have.
	return isUnreadable(save)
		&& (kind === 'numbered' || mayBeSaveFile(name) || /^(?:best|last|latest|final)/.test(name));
}

export const isUnreadable = ({metadata}: Save): boolean => metadata?.isUnreadable === true;

/** A link such as `last.ckpt`, which is another name for a save rather than one more. */
export const isAlias = (save: Save): boolean => save.isLink && save.kind === 'other';

/** A folder that has a model, under a name that no save has. It may be the base of a sweep, so it shows no run. */
export const isLooseModel = ({name, kind}: Save): boolean =>
	kind === 'other' && !mayBeSaveFile(name) && !isNamedAsSave(name);

/** Whether it is the model that a trainer writes when it has finished. */
export function isFinalModel({name, kind, isLink}: Save): boolean {
	return kind === 'other' && !isLink && /final|^(?:adapter_|pytorch_)?model\.(?:safetensors|bin)$/i.test(name);
}

/** Whether its trainer can resume from it. False for weights only, and undefined until its metadata has been read. */
export function isResumable(save: Save): boolean | undefined {
	const lacks = lacksOf(save);
	return lacks === undefined ? undefined : lacks.length === 0;
}

/** What its trainer would need to resume and not find. A verdict knows more, since it compares the save's siblings. */
export function lacksOf({metadata, verdict}: Save): string[] | undefined {
	return (verdict?.status === 'ok' ? verdict.lacks : undefined) ?? metadata?.lacks;
}

/** Whether its files are different now from when it was read. */
export async function hasChanged({path, companions, fileSummary}: Save): Promise<boolean> {
	const current = await summariseFiles(path, companions);
	return current?.stamp !== fileSummary?.stamp;
}

const fileExtension = /\.(?:pt|pth|ckpt|bin|safetensors|json)$/;

/**
A name that no other save of the run will have, for its pin.

A trainer writes `last.ckpt` again and again, so such a name gets the step, or else the time: `last-step400.ckpt`.
*/
export function lastingName(save: Save): string {
	const isFile = save.fileSummary?.names[0] === '';
	const isOverwritten = save.kind === 'other' && (isFile || /^(?:last|latest|best)/.test(save.name));
	if (!isOverwritten || isFinalModel(save)) {
		return save.name;
	}

	const step = stepOf(save);
	const time = new Date(save.fileSummary?.writtenAt ?? 0).toISOString().replaceAll(/[-:]|\.\d+/g, '');
	const extension = fileExtension.exec(save.name)?.[0] ?? '';
	const stem = save.name.slice(0, save.name.length - extension.length);
	return `${stem}-${step === undefined ? time : `step${step}`}${extension}`;
}

export const withoutExtension = (name: string): string => name.replace(fileExtension, '');

/** The name for what is made from a save, such as its export. */
export const outputName = (save: Save): string => withoutExtension(lastingName(save));
