// The stored verdict of each save. One holds for as long as the stamp of the save's files stays the same.
import * as v from 'valibot';
import type {Verdict} from '../../models/examine/verify.js';
import {type FileSummary, digestOf, summariseFiles} from '../../saves/file-summary.js';
import {enclosingSave} from '../../saves/names.js';
import {realPathAsync} from '../../storage/async-files.js';
import {discard, readRecord, readRecordSync, writeRecord} from './directory.js';
import type {SaveIdentity} from './identity.js';
import {placeOf} from './ledger.js';
import {readStatisticsFile, recordMeasuredSave} from './saves.js';
import {
	type Statistics, deadTensorSchema, deadTensorsIn, infiniteTensorsIn, isUntrainedAdapter,
} from './statistics.js';
import {type StatisticsTable, statisticsIn} from './statistics-table.js';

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
	lacks: v.optional(v.array(v.string())),
	unchecked: v.optional(v.array(v.string())),
	// These three are absent if the values were not measured.
	dead_tensors: v.optional(v.array(deadTensorSchema)),
	infinite_tensors: v.optional(v.array(v.string())),
	is_untrained_adapter: v.optional(v.boolean()),
});

export type StoredVerdict = v.InferOutput<typeof verdictSchema>;

export function toStoredVerdict(verdict: Verdict): StoredVerdict {
	const {statistics} = verdict;
	return v.parse(verdictSchema, {
		...verdict,
		// An infinite norm is stored as null, as JSON would write it.
		norm: Number.isFinite(verdict.norm) ? verdict.norm : null,
		dead_tensors: statistics && deadTensorsIn(statistics),
		infinite_tensors: statistics && infiniteTensorsIn(statistics),
		is_untrained_adapter: statistics && isUntrainedAdapter(statistics),
	});
}

const recordSchema = v.object({stamp: v.string(), verdict: verdictSchema, statisticsFile: v.optional(v.string())});

function verdictFile(realSave: string): string {
	const {ledger, name} = placeOf(realSave);
	return ledger.pathOf('verdicts', `${digestOf([name])}.json`);
}

/** `stamp` is that of the save's files as they are now. */
export async function readVerdict(save: string, stamp: string | undefined): Promise<StoredVerdict | undefined> {
	const record = await readRecord(verdictFile(await realPathAsync(save)), recordSchema);
	return record?.stamp === stamp ? record?.verdict : undefined;
}

/** The last verdict that was stored under a path, which may have lapsed since. For a command that reads thousands. */
export function readLastVerdict(realSave: string): {stamp: string; verdict: StoredVerdict} | undefined {
	return readRecordSync(verdictFile(realSave), recordSchema);
}

/** `identity` is undefined if the save is too damaged to have one. */
export async function writeVerdict(
	save: string,
	{stamp, writtenAt, bytes}: FileSummary,
	identity: SaveIdentity | undefined,
	verdict: Verdict,
): Promise<void> {
	const realSave = await realPathAsync(save);
	const {ledger, name} = placeOf(realSave);
	const stored = toStoredVerdict(verdict);
	const {statistics, problems: [problem]} = verdict;
	const figures = {step: verdict.step ?? null, writtenAt, bytes, status: stored.status, norm: stored.norm};
	const measured = identity && {name, identity, ...figures, faultyTensor: problem?.tensor ?? null};
	try {
		const statisticsFile = measured && statistics && await recordMeasuredSave(ledger, measured, statistics);
		await writeRecord(verdictFile(realSave), {stamp, verdict: stored, statisticsFile});
	} catch (error) {
		// On a full disk, an older `ok` must not remain in place of a verdict that found damage.
		await discard(verdictFile(realSave));
		throw error;
	}
}

/** The statistics of each tensor of a save, if it has been verified as it is now. */
export async function readStatistics(save: string): Promise<Statistics | undefined> {
	const table = await readStatisticsTable(save);
	return table && statisticsIn(table);
}

export async function readStatisticsTable(save: string): Promise<StatisticsTable | undefined> {
	const [realSave, files] = await Promise.all([realPathAsync(save), filesOf(save)]);
	const record = await readRecord(verdictFile(realSave), recordSchema);
	const fileName = record?.stamp === files?.stamp ? record?.statisticsFile : undefined;
	return fileName === undefined ? undefined : readStatisticsFile(placeOf(realSave).ledger, fileName);
}

/** The files of the whole save around `source`, since its marker or optimizer may lie beside the weights' folder. */
export async function filesOf(source: string): Promise<FileSummary | undefined> {
	return summariseFiles(enclosingSave(source));
}

/** Drops the verdict of a save that has been deleted. All else that is known of it stays. */
export async function forgetVerdict(save: string): Promise<void> {
	await discard(verdictFile(await realPathAsync(save)));
}
