// The saves of a run that have been verified, each with its tensors' statistics. They outlive the save's rotation.
import fs from 'node:fs/promises';
import path from 'node:path';
import pMap from 'p-map';
import * as v from 'valibot';
import {digestOf} from '../../saves/file-summary.js';
import {discard, readRecord, recordsIn, writeRecord, writeStateFile} from './directory.js';
import type {SaveIdentity} from './identity.js';
import type {Ledger} from './ledger.js';
import type {Statistics} from './statistics.js';
import {type StatisticsTable, packStatistics, unpackStatistics} from './statistics-table.js';

const measuredSaveSchema = v.object({
	name: v.string(),
	identity: v.string(),
	step: v.nullable(v.number()),
	writtenAt: v.number(),
	bytes: v.optional(v.number()),
	status: v.picklist(['ok', 'incomplete', 'corrupt', 'non-finite']),
	norm: v.nullable(v.number()),
	/** The first tensor in which the verdict found a fault. It may be the optimizer's. */
	faultyTensor: v.nullable(v.string()),
});

export type MeasuredSave = v.InferOutput<typeof measuredSaveSchema>;

/** Beyond this many saves of a run, the statistics are thinned out. */
const mostStatistics = 500;
const recordsAtOnce = 8;

/** It begins with the time, so that the names sort from oldest to newest. */
function fileNameOf({name, identity, writtenAt}: MeasuredSave): string {
	return `${String(Math.max(0, writtenAt)).padStart(15, '0')}-${digestOf([name, identity])}`;
}

const saveFile = (ledger: Ledger, fileName: string): string => ledger.pathOf('saves', `${fileName}.json`);
const statisticsFile = (ledger: Ledger, fileName: string): string => ledger.pathOf('statistics', `${fileName}.gz`);

/** Returns the name under which the statistics are stored. */
export async function recordMeasuredSave(ledger: Ledger, save: MeasuredSave, statistics: Statistics): Promise<string> {
	const fileName = fileNameOf(save);
	await ledger.announce(save);
	await writeStateFile(statisticsFile(ledger, fileName), await packStatistics(statistics));
	await writeRecord(saveFile(ledger, fileName), save);
	await thinOut(ledger, fileName);
	return fileName;
}

/** Every measured save of a run, also from where the run lay before. `present` are the saves that it has now. */
export async function measuredSavesOf(
	ledger: Ledger,
	present: readonly SaveIdentity[],
): Promise<Array<MeasuredSave & {readStatistics: () => Promise<StatisticsTable | undefined>}>> {
	const relatives = await ledger.relatives(present).catch(() => []);
	const places = [...relatives.filter(({isSource}) => isSource), {ledger, sharedUntil: Infinity}];
	const lists = await Promise.all(places.map(async place => {
		const files = await recordsIn(place.ledger.pathOf('saves'));
		const saves = await pMap(files, async file => readRecord(file, measuredSaveSchema), {
			concurrency: recordsAtOnce,
		});
		return saves.filter(save => save !== undefined).filter(({writtenAt}) => writtenAt <= place.sharedUntil)
			.map(save => ({...save, readStatistics: async () => readStatisticsFile(place.ledger, fileNameOf(save))}));
	}));
	return lists.flat().toSorted((a, b) => a.writtenAt - b.writtenAt);
}

/** The last saves that were measured, oldest first. It reads no more than `most` records. */
export async function recentSavesOf(ledger: Ledger, most: number): Promise<MeasuredSave[]> {
	const files = await recordsIn(ledger.pathOf('saves'));
	const read = async (file: string) => readRecord(file, measuredSaveSchema);
	const saves = await pMap(files.slice(-most), read, {concurrency: recordsAtOnce});
	return saves.filter(save => save !== undefined);
}

/** Undefined if it is missing or damaged. */
export async function readStatisticsFile(ledger: Ledger, fileName: string): Promise<StatisticsTable | undefined> {
	return fs.readFile(statisticsFile(ledger, fileName)).then(unpackStatistics).catch(() => undefined);
}

/** Drops every other save of the older half, so a long run keeps its whole span at a lower resolution. */
async function thinOut(ledger: Ledger, newFileName: string): Promise<void> {
	const files = await recordsIn(ledger.pathOf('statistics'));
	const olderHalf = files.length > mostStatistics ? files.slice(0, files.length / 2) : [];
	const dropped = olderHalf.map(file => path.parse(file).name)
		.filter((name, index) => index % 2 && name !== newFileName);
	await Promise.all(dropped.flatMap(name => [saveFile(ledger, name), statisticsFile(ledger, name)])
		.map(async file => discard(file)));
}
