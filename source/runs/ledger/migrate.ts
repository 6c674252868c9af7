/**
Brings version 1 of the state directory, which ckptop 0.1 and 0.2 wrote, into a run's ledger. Nothing else knows it:

	checkpoints/DIGEST/       DIGEST is of a save's real path
		verdict.json          a cache, which is dropped
		done-*.json           a finished export or hook
	runs/DIGEST/              DIGEST is of a run's real path
		metrics.jsonl         what `ckptop metric` recorded
		statistics/*.json     the history of each verified save

An old record is removed only after the new one is written, under a name that depends on nothing else. So a migration
that is killed, or that runs twice at once, loses nothing.
*/
import fs from 'node:fs/promises';
import path from 'node:path';
import * as v from 'valibot';
import {environment} from '../../core/environment.js';
import {FileError, codeOf} from '../../core/errors.js';
import {digestOf, summariseFiles} from '../../saves/file-summary.js';
import {type Inventory, takeInventory} from '../../saves/inventory.js';
import {entriesInAsync, statAsync, unlessGone} from '../../storage/async-files.js';
import {dirname, join} from '../../storage/location.js';
import {keptDirectory} from '../root.js';
import {discard, readRecord, recordsIn, stateDirectory, writeRecord} from './directory.js';
import {Duties} from './duties.js';
import {identify, identityFrom} from './identity.js';
import type {Ledger, SaveKey} from './ledger.js';
import {recordMeasuredSave} from './saves.js';
import {recordScore} from './scores.js';
import {statisticsSchema} from './statistics.js';

const scoreSchema = v.object({name: v.string(), weightsStamp: v.string(), metrics: v.record(v.string(), v.number())});

const measuredSchema = v.object({
	name: v.string(),
	stamp: v.string(),
	step: v.nullable(v.number()),
	writtenAt: v.number(),
	status: v.picklist(['ok', 'incomplete', 'corrupt', 'non-finite']),
	norm: v.nullable(v.number()),
	faultyTensor: v.nullable(v.string()),
	statistics: statisticsSchema,
});

/** The last element is the signature of the weights, which the two releases computed in different ways. */
const actionSchema = v.optional(v.tuple([v.picklist(['export', 'on-ok']), v.string(), v.string()]));
/** 0.1 called it a deed. */
const doneSchema = v.object({action: actionSchema, deed: actionSchema});

const signedSchema = v.object({signature: v.nullable(v.string())});
const verdictSchema = v.object({
	stamp: v.string(),
	verdict: signedSchema,
	earlier: v.optional(v.object({...signedSchema.entries, stamp: v.string()})),
});

/** A failure is thrown, since to go on would be to rank without the scores, or to run finished hooks again. */
export async function migrate(ledger: Ledger): Promise<void> {
	const [saves, runs] = ['checkpoints', 'runs'].map(name => path.join(stateDirectory(), name)) as [string, string];
	// A run that is not mounted keeps its old records until it is back.
	const entries = await unlessGone(entriesInAsync(ledger.root)) ?? [];
	const oldSaves = new Set(await recordsIn(saves));
	try {
		/* eslint-disable no-await-in-loop -- One save at a time is held in memory. */
		for (const {name} of entries) {
			const folder = path.join(saves, digestOf([join(ledger.root, name)]));
			if (oldSaves.has(folder)) {
				await migrateDuties(ledger, name, folder);
				await discard(folder);
			}
		}
		/* eslint-enable no-await-in-loop */

		if (entries.length > 0) {
			await migrateRuns(ledger, await recordsIn(runs), path.join(runs, digestOf([ledger.root])));
		}
	} catch (error) {
		const code = codeOf(error);
		if (error instanceof FileError || code === undefined) {
			throw error;
		}

		const message = `The records of an earlier ckptop in ${stateDirectory()} cannot be brought over (${code}).`;
		throw new FileError('state-not-writable', message, {path: stateDirectory()});
	}

	await Promise.allSettled([fs.rmdir(saves), fs.rmdir(runs)]);
}

async function migrateDuties(ledger: Ledger, name: string, folder: string): Promise<void> {
	const files = await recordsIn(folder);
	const markers = files.filter(file => path.basename(file).startsWith('done-'));
	const inventory = markers.length > 0 ? takeInventory(join(ledger.root, name)) : undefined;
	if (!inventory) {
		return;
	}

	const [summary, record, changedAt] = await Promise.all([
		summariseFiles(inventory.path),
		readOld(path.join(folder, 'verdict.json'), verdictSchema),
		weightsChangedAt(inventory),
	]);
	const signatures = new Set([record && {...record.verdict, stamp: record.stamp}, record?.earlier]
		.filter(signed => signed?.stamp === summary?.stamp).map(signed => signed?.signature));
	await Promise.all(markers.map(async marker => {
		const [done, stats] = await Promise.all([readOld(marker, doneSchema), unlessGone(fs.stat(marker))]);
		const [kind, target = '', signature] = done?.action ?? done?.deed ?? [];
		// A hook may have left its results in the save, which changes the stamp but not the weights.
		if (kind && stats && (signatures.has(signature) || changedAt <= stats.mtimeMs)) {
			const isExport = kind === 'export';
			const duty = {kind, target: isExport ? dirname(target) : target};
			await new Duties(ledger, keyOf(name, inventory)).record(duty, isExport ? {destination: target} : {});
		}
	}));
}

/** The scores in other runs' folders are searched once, in case this run was moved before the upgrade. */
async function migrateRuns(ledger: Ledger, folders: string[], own: string): Promise<void> {
	const marker = ledger.pathOf('migrated.json');
	const others = await readRecord(marker, v.object({})) ? [] : folders.filter(folder => folder !== own);
	/* eslint-disable no-await-in-loop -- One record at a time is held in memory. */
	for (const folder of [...others, own]) {
		await migrateScores(ledger, path.join(folder, 'metrics.jsonl'), {isOwn: folder === own});
	}

	for (const file of await recordsIn(path.join(own, 'statistics'))) {
		const old = await readOld(file, measuredSchema);
		if (old) {
			const {statistics, stamp, ...save} = old;
			await recordMeasuredSave(ledger, {...save, identity: identityFrom(stamp, stamp, save.name)}, statistics);
		}
	}
	/* eslint-enable no-await-in-loop */

	await discard(own);
	if (others.length > 0) {
		await writeRecord(marker, {}).catch(() => undefined);
	}
}

async function migrateScores(ledger: Ledger, file: string, {isOwn}: {isOwn: boolean}): Promise<void> {
	const text = await unlessGone(fs.readFile(file, 'utf8')) ?? '';
	const kept = environment()['CKPTOP_KEPT_DIR'] ?? keptDirectory(ledger.root);
	for (const [index, line] of text.split('\n').entries()) {
		const score = parseOld(line, scoreSchema);
		// A pin keeps its save's times, so it stands in for one that has been rotated away.
		const places = score ? [ledger.root, kept].flatMap(place => takeInventory(join(place, score.name)) ?? []) : [];
		const same = places.find(each => weightsStampOf(each) === score?.weightsStamp);
		const inventory = same ?? places[0];
		if (score && (same !== undefined || isOwn)) {
			const {name, weightsStamp, metrics} = score;
			// Weights of that name with other times may still be the same, so they get an identity that is alike.
			const contents = inventory ? identify(inventory) : weightsStamp;
			const absent = {name, identity: identityFrom(contents, weightsStamp, name), writtenAt: 0};
			const order = `0-${Number(isOwn)}-${String(index).padStart(9, '0')}`;
			// eslint-disable-next-line no-await-in-loop -- They are few.
			await recordScore(ledger, same ? keyOf(name, same) : absent, {metrics}, order);
		}
	}
}

const weightsOf = ({files}: Inventory): Inventory['files'] => files.filter(({role}) => role === 'weights');

/** How 0.2 identified the weights that were evaluated. */
function weightsStampOf(inventory: Inventory): string {
	const stamps = weightsOf(inventory).map(({name, size, modifiedAt}) => `${name}\0${size}\0${modifiedAt}`);
	return digestOf(stamps.toSorted());
}

function keyOf(name: string, inventory: Inventory): SaveKey {
	const writtenAt = Math.max(0, ...weightsOf(inventory).map(({modifiedAt}) => modifiedAt));
	return {name, identity: identify(inventory), writtenAt};
}

/** By the ctime where there is one, since a copying tool can set the mtime. */
async function weightsChangedAt(inventory: Inventory): Promise<number> {
	const stats = await Promise.all(weightsOf(inventory).map(async file => statAsync(file.path)));
	return Math.max(0, ...stats.map(each => each?.disk ? Number(each.disk.changedNs) / 1e6 : each?.modifiedAt ?? 0));
}

async function readOld<Output>(file: string, schema: v.GenericSchema<unknown, Output>): Promise<Output | undefined> {
	return parseOld(await unlessGone(fs.readFile(file, 'utf8')) ?? '', schema);
}

/** Undefined for a line that a full disk cut short, which the old releases passed over too. */
function parseOld<Output>(text: string, schema: v.GenericSchema<unknown, Output>): Output | undefined {
	const result = v.safeParse(v.pipe(v.string(), v.parseJson(), schema), text);
	return result.success ? result.output : undefined;
}
