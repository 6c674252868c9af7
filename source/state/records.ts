import fs from 'node:fs/promises';
import path from 'node:path';
import * as v from 'valibot';
import {codeOf} from '../checkpoint/errors.js';
import type {Verdict} from '../operations/verify.js';
import {realPath} from '../runs/root.js';
import {digestOf, summariseFiles} from '../trainers/file-summary.js';
import {
	discard, namesIn, readRecord, stateDirectory, stateVersion, writeRecord,
} from './directory.js';

/** A verdict as `verify --json` prints it and as it is stored, without the statistics. */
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
});

const verdictRecord = v.object({stamp: v.string(), verdict: verdictSchema});

// JSON has no NaN or Infinity, and writes null for them.
const statisticsRecord = v.object({
	stamp: v.string(),
	statistics: v.record(v.string(), v.object({
		norm: v.nullable(v.number()), max_abs: v.nullable(v.number()), nan: v.number(), inf: v.number(),
	})),
});

export type Statistics = v.InferOutput<typeof statisticsRecord>['statistics'];

/** A fileSummary already taken, which saves taking another. */
export type Stamped = {path: string; stamp: string};

const unclaimedMilliseconds = 30 * 24 * 3600 * 1000;

/** `source` is where the data lies, as `locateCheckpoint` gives it. */
export async function readVerdict(source: string, known?: Stamped): Promise<Verdict | undefined> {
	const record = await readRecord(await fileFor(source, 'verdict'), verdictRecord);
	return record && record.stamp === await stampOf(source, known) ? record.verdict : undefined;
}

export async function readStatistics(source: string): Promise<Statistics | undefined> {
	const record = await readRecord(await fileFor(source, 'statistics'), statisticsRecord);
	return record && record.stamp === await stampOf(source) ? record.statistics : undefined;
}

export async function writeVerdict(source: string, stamp: string, {statistics, ...verdict}: Verdict): Promise<void> {
	const file = await fileFor(source, 'verdict');
	try {
		await writeRecord(file, {path: await realPath(source), stamp, verdict});
	} catch (error) {
		// On a full disk an older `ok` must not outlive the news that the bytes have rotted.
		await discard(file);
		throw error;
	}

	await writeRecord(await fileFor(source, 'statistics'), {stamp, statistics});
}

/** The stamp covers the whole save, since its marker or its optimizer may lie beside the weights' directory. */
export async function stampOf(source: string, known?: Stamped): Promise<string | undefined> {
	const save = enclosingSave(source);
	if (known?.path === save) {
		return known.stamp;
	}

	const fileSummary = await summariseFiles(save);
	return fileSummary?.stamp;
}

export function enclosingSave(source: string): string {
	const name = path.basename(source);
	const parent = path.dirname(source);
	const isInStep = /^(global_step_|step_?|checkpoint[-_])\d+$/.test(path.basename(parent));
	const isNested = /^(model_and_optim|pytorch_model_fsdp_\d+)$/.test(name)
		|| (isInStep && /^(actor|critic|policy|model|global_step\d+)$/.test(name))
		|| (name === 'weights' && path.basename(parent) === 'policy');
	return isNested ? enclosingSave(parent) : source;
}

/** Whether `deed` was recorded for this checkpoint, by any ckptop. */
export async function isActionDone(source: string, deed: string[]): Promise<boolean> {
	return fs.access(await fileFor(source, `done-${digestOf(deed)}`)).then(() => true, () => false);
}

/** Records `deed`. False if it was recorded already, so of two ckptops only one goes ahead. */
export async function markActionDone(source: string, deed: string[]): Promise<boolean> {
	const file = await fileFor(source, `done-${digestOf(deed)}`);
	await fs.mkdir(path.dirname(file), {recursive: true, mode: 0o700}).catch(() => undefined);
	return fs.writeFile(file, JSON.stringify({version: stateVersion, deed}), {flag: 'wx'}).then(() => true, (error: unknown) => codeOf(error) !== 'EEXIST');
}

export async function forgetCheckpoint(source: string): Promise<void> {
	await discard(path.dirname(await fileFor(source, 'verdict')));
}

/** Drops month-old records of checkpoints that went while no ckptop was watching. */
export async function sweepRecords(): Promise<void> {
	const records = path.join(stateDirectory(), 'checkpoints');
	for (const name of await namesIn(records)) {
		// eslint-disable-next-line no-await-in-loop -- One at a time, behind the work that matters.
		await sweepOne(path.join(records, name)).catch(() => undefined);
	}
}

async function sweepOne(directory: string): Promise<void> {
	const {mtimeMs} = await fs.stat(directory);
	const record = Date.now() - mtimeMs > unclaimedMilliseconds ? await readRecord(path.join(directory, 'verdict.json'), v.object({path: v.string()})) : undefined;
	if (record && await fs.access(record.path).then(() => false, (error: unknown) => codeOf(error) === 'ENOENT')) {
		await discard(directory);
	}
}

async function fileFor(source: string, name: string): Promise<string> {
	return path.join(stateDirectory(), 'checkpoints', digestOf([await realPath(source)]), `${name}.json`);
}
