// The stored verdict of each save. One holds for as long as the stamp of the save's files stays the same.
import {existsSync} from 'node:fs';
import fs from 'node:fs/promises';
import path from 'node:path';
import * as v from 'valibot';
import type {Verdict} from '../../models/examine/verify.js';
import {realPathAsync, statAsync} from '../../storage/async-files.js';
import {realPath} from '../../storage/files.js';
import {dirname, isUrl} from '../../storage/location.js';
import {type FileSummary, summariseFiles} from '../../saves/file-summary.js';
import {enclosingSave} from '../../saves/names.js';
import {
	discard, readRecord, readRecordSync, recordsIn, saveRecords, stateDirectory, writeRecord,
} from './directory.js';
import {
	type Statistics, deadTensorSchema, deadTensorsIn, readMeasuredSave, statisticsSchema, writeMeasuredSave,
} from './statistics.js';

export type {Statistics} from './statistics.js';

/** What is kept of the verdict that `verify --json` prints. */
export const verdictSchema = v.object({
	path: v.string(),
	status: v.picklist(['ok', 'incomplete', 'corrupt', 'non-finite']),
	evidence: v.picklist(['sha256', 'crc32', 'structure']),
	warnings: v.array(v.string()),
	problems: v.array(v.object({
		file: v.nullable(v.string()),
		tensor: v.nullable(v.string()),
		message: v.string(),
		rank: v.nullable(v.number()),
	})),
	world_size: v.nullable(v.number()),
	norm: v.nullable(v.number()),
	signature: v.nullable(v.string()),
	resumable: v.optional(v.boolean()),
	unchecked: v.optional(v.array(v.string())),
	/** Absent if the values were not measured. */
	dead_tensors: v.optional(v.array(deadTensorSchema)),
});

export type StoredVerdict = v.InferOutput<typeof verdictSchema>;

export function toStoredVerdict(verdict: Verdict): StoredVerdict {
	const deadTensors = verdict.statistics && deadTensorsIn(verdict.statistics);
	// An infinite norm is stored as null, as JSON would write it.
	const norm = Number.isFinite(verdict.norm) ? verdict.norm : null;
	return v.parse(verdictSchema, {...verdict, norm, dead_tensors: deadTensors});
}

const recordSchema = v.object({
	stamp: v.string(),
	verdict: verdictSchema,
	/** Version 0.1 did not set this. Its verdicts were about one part of a save, and left some files unread. */
	coversWholeSave: v.optional(v.boolean()),
	statisticsFile: v.optional(v.string()),
	/** The signature that version 0.1 computed, and the stamp that the files had then. */
	earlier: v.optional(v.object({signature: v.nullable(v.string()), stamp: v.string()})),
});

type VerdictRecord = v.InferOutput<typeof recordSchema>;

const verdictFile = (realSave: string): string => path.join(saveRecords(realSave), 'verdict.json');

function verdictIn(record: VerdictRecord | undefined, stamp: string | undefined): StoredVerdict | undefined {
	return record?.coversWholeSave && record.stamp === stamp ? record.verdict : undefined;
}

/** `stamp` is that of the save's files as they are now. */
export async function readVerdict(save: string, stamp: string | undefined): Promise<StoredVerdict | undefined> {
	return verdictIn(await readRecord(verdictFile(await realPathAsync(save)), recordSchema), stamp);
}

/** As `readVerdict`, for a command that reads thousands. */
export function readVerdictSync(realSave: string, stamp: string): StoredVerdict | undefined {
	// Asking first is much cheaper than the exception for a missing file.
	const record = hasVerdictRecord(realSave) ? readRecordSync(verdictFile(realSave), recordSchema) : undefined;
	return verdictIn(record, stamp);
}

/** Whether a verdict was ever stored for this path. It may have lapsed since. */
export const hasVerdictRecord = (realSave: string): boolean => existsSync(verdictFile(realSave));

/** What version 0.1 stored for one part of a save, such as verl's actor, if the save has not changed since. */
export function readPartVerdict(part: string, stampOf: () => string | undefined): StoredVerdict | undefined {
	const record = readRecordSync(verdictFile(realPath(part)), recordSchema);
	return record && !record.coversWholeSave && record.stamp === stampOf() ? record.verdict : undefined;
}

/** The signature under which version 0.1 recorded its exports and hooks, if the weights are still those it saw. */
export async function readEarlierSignature(save: string, part: string): Promise<string | undefined> {
	const realPart = await realPathAsync(part);
	const earlier = await readEarlier(realPart);
	if (!earlier?.signature) {
		return undefined;
	}

	if (earlier.stamp === await stampOf(save)) {
		return earlier.signature;
	}

	// A hook may have left its results in the save. The two signatures cannot be compared, but the statistics can.
	const [before, now] = await Promise.all([readEarlierStatistics(realPart), readStatistics(save)]);
	const areSame = before?.stamp === earlier.stamp && now !== undefined && haveSameFigures(before.statistics, now);
	return areSame ? earlier.signature : undefined;
}

async function readEarlier(realPart: string): Promise<VerdictRecord['earlier']> {
	const record = await readRecord(verdictFile(realPart), recordSchema);
	return !record || record.coversWholeSave
		? record?.earlier
		: {signature: record.verdict.signature, stamp: record.stamp};
}

/** Version 0.1 kept them beside the verdict. */
async function readEarlierStatistics(realPart: string): Promise<{stamp: string; statistics: Statistics} | undefined> {
	const schema = v.object({stamp: v.string(), statistics: statisticsSchema});
	return readRecord(path.join(saveRecords(realPart), 'statistics.json'), schema);
}

function haveSameFigures(a: Statistics, b: Statistics): boolean {
	const names = Object.keys(a);
	return names.length > 0
		&& names.length === Object.keys(b).length
		&& names.every(name => a[name]!.norm === b[name]?.norm && a[name]!.max_abs === b[name]?.max_abs);
}

export async function writeVerdict(save: string, files: FileSummary, verdict: Verdict): Promise<void> {
	const realSave = await realPathAsync(save);
	const {statistics, status, norm, signature, step = null} = verdict;
	const {stamp, writtenAt} = files;
	try {
		const faultyTensor = verdict.problems[0]?.tensor ?? null;
		const measured = statistics && {stamp, step, writtenAt, status, norm, faultyTensor, statistics};
		await writeRecord(verdictFile(realSave), {
			path: realSave,
			stamp,
			coversWholeSave: true,
			earlier: await readEarlier(realSave),
			verdict: toStoredVerdict(verdict),
			statisticsFile: measured && await writeMeasuredSave(realSave, measured, signature ?? stamp),
		});
	} catch (error) {
		// On a full disk, an older `ok` must not remain in place of a verdict that found damage.
		await discard(verdictFile(realSave));
		throw error;
	}
}

/** The statistics of each tensor of a save, if it has been verified as it is now. */
export async function readStatistics(save: string): Promise<Statistics | undefined> {
	const [realSave, stamp] = await Promise.all([realPathAsync(save), stampOf(save)]);
	const record = await readRecord(verdictFile(realSave), recordSchema);
	if (record?.statisticsFile !== undefined && record.stamp === stamp) {
		const measured = await readMeasuredSave(dirname(realSave), record.statisticsFile);
		return measured?.statistics;
	}

	const earlier = await readEarlierStatistics(realSave);
	return earlier?.stamp === stamp ? earlier?.statistics : undefined;
}

/** The files of the whole save around `source`, since its marker or optimizer may lie beside the weights' folder. */
export async function filesOf(source: string): Promise<FileSummary | undefined> {
	return summariseFiles(enclosingSave(source));
}

export async function stampOf(source: string): Promise<string | undefined> {
	const files = await filesOf(source);
	return files?.stamp;
}

/** Drops the verdict of a save that has been deleted. Its statistics stay with the run. */
export async function forgetCheckpoint(save: string): Promise<void> {
	await discard(saveRecords(await realPathAsync(save)));
}

const unusedMilliseconds = 30 * 24 * 3600 * 1000;

/** Drops the month-old records of saves and runs that were deleted while no ckptop was watching. */
export async function sweepRecords(): Promise<void> {
	const saves = await recordsIn(path.join(stateDirectory(), 'checkpoints'));
	const runs = await recordsIn(path.join(stateDirectory(), 'runs'));
	const files = [
		...saves.map(save => path.join(save, 'verdict.json')),
		...runs.map(run => path.join(run, 'run.json')),
	];
	for (const file of files) {
		// eslint-disable-next-line no-await-in-loop -- One at a time, so as not to compete with the real work.
		await discardIfOrphaned(file).catch(() => undefined);
	}
}

async function discardIfOrphaned(file: string): Promise<void> {
	const {mtimeMs} = await fs.stat(path.dirname(file));
	const isOld = Date.now() - mtimeMs > unusedMilliseconds;
	const record = isOld ? await readRecord(file, v.object({path: v.string()})) : undefined;
	// A bucket is not asked, since that takes credentials and costs money.
	if (record && !isUrl(record.path) && !await statAsync(record.path)) {
		await discard(path.dirname(file));
	}
}
