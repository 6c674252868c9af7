import * as v from 'valibot';
import type {FormatName} from '../checkpoint/model.js';
import {compareNaturally} from '../text/format.js';
import type {Verdict} from '../operations/verify.js';
import type {Entry} from './entries.js';
import {readVerdict} from '../state/records.js';
import type {FileSummary} from '../trainers/file-summary.js';

/** What a checkpoint's metadata says. It is plain data, since the watcher has a child process read it. */
export const saveMetadataSchema = v.object({
	/** Absent if the files are in no format that we read, or not yet. */
	format: v.optional(v.custom<FormatName>(name => typeof name === 'string')),
	/** Where the data lies: one place, or verl's actor and critic. */
	sources: v.array(v.string()),
	step: v.optional(v.number()),
	worldSize: v.optional(v.number()),
	// JSON turns a NaN into null.
	loss: v.fallback(v.optional(v.number()), undefined),
	problem: v.optional(v.object({status: v.picklist(['incomplete', 'corrupt', 'non-finite']), message: v.string()})),
	/** Why the metadata could not be read, where the checkpoint is not at fault. */
	error: v.optional(v.string()),
	/** Whether it holds what its trainer needs to resume, rather than weights only. */
	isResumable: v.optional(v.boolean()),
	/** A forge version's tag, dtype, shards and parent. */
	details: v.optional(v.record(v.string(), v.unknown())),
});

export type SaveMetadata = v.InferOutput<typeof saveMetadataSchema>;

/** An entry of a run, with as much as has been learnt of it. The metadata and the verdict are those of this fileSummary's stamp. */
export type Save = Entry & {
	fileSummary?: FileSummary;
	metadata?: SaveMetadata;
	verdict?: Verdict;
	/** When its files were last seen to change. */
	changedAt: number;
};

/** What a forge version adds to a listing. */
export function versionDetails(details: Record<string, unknown> = {}): Record<string, unknown> {
	return Object.fromEntries(['tag', 'dtype', 'shards', 'parent'].map(key => [key, details[key] ?? null]));
}

export function stepOf({metadata, kind, number}: Save): number | undefined {
	return metadata?.step ?? (kind === 'counter' ? undefined : number);
}

/** What saves are ordered by. A half-written one of accelerate's has its count long before its step. */
export function placeOf(save: Save): number {
	return (save.kind === 'counter' ? save.number : stepOf(save)) ?? (save.kind === 'manifest' && !save.metadata?.format ? Number.MAX_SAFE_INTEGER : -1);
}

/** Oldest first. At one step, the trainer's own save comes after any copy of it or link to it. */
export function compareSaves(a: Save, b: Save): number {
	return placeOf(a) - placeOf(b)
		|| Number(isOriginal(a)) - Number(isOriginal(b))
		|| (a.kind === 'other' ? (a.fileSummary?.modifiedAt ?? 0) - (b.fileSummary?.modifiedAt ?? 0) : 0)
		|| compareNaturally(a.name, b.name);
}

const isOriginal = ({kind, isLink}: Save): boolean => !isLink && kind !== 'other' && kind !== 'staging';

/** A directory of logs is no checkpoint, but an empty `step_100` is about to be one. */
export const isListed = (save: Save): boolean => save.kind !== 'other' || save.metadata?.format !== undefined;

/** A link such as `last.ckpt`, which is another name for a save rather than one more. */
export const isAlias = (save: Save): boolean => save.isLink && save.kind === 'other';

export async function storedVerdictOf({path, fileSummary, metadata}: Save): Promise<Verdict | undefined> {
	return fileSummary && metadata ? joinVerdicts(await Promise.all(metadata.sources.map(async source => readVerdict(source, {path, stamp: fileSummary.stamp})))) : undefined;
}

/** A save of several parts is as bad as any one of them, and good only once all are. */
export function joinVerdicts(verdicts: Array<Verdict | undefined>): Verdict | undefined {
	return verdicts.find(verdict => verdict && verdict.status !== 'ok') ?? (verdicts.includes(undefined) ? undefined : verdicts[0]);
}

/** The name of what is made from a save: its own, less a file's extension. */
export const outputName = ({name}: Save): string => name.replace(/\.(pt|pth|ckpt|bin|safetensors|json)$/, '');

/** Whether the trainer can resume from it. False for weights only, and undefined until its metadata has been read. */
export const isResumable = ({metadata}: Save): boolean | undefined => metadata?.isResumable;
