// The statistics that verification measured. They are kept with the run, so that they outlive a save's rotation.
import path from 'node:path';
import * as v from 'valibot';
import {basename, dirname} from '../../storage/location.js';
import {digestOf} from '../../saves/file-summary.js';
import {discard, readRecord, recordsIn, runRecords, writeRecord} from './directory.js';

// JSON has no NaN or Infinity, and writes null for them.
const measures = {norm: v.nullable(v.number()), max_abs: v.nullable(v.number()), nan: v.number(), inf: v.number()};

/** By tensor name. Statistics that version 0.1 stored lack the optional keys. */
export const statisticsSchema = v.record(v.string(), v.object({
	...measures,
	dtype: v.optional(v.string()),
	checksum: v.optional(v.number()),
	experts: v.optional(v.array(v.object(measures))),
}));

const measuredSaveSchema = v.object({
	name: v.string(),
	/** The stamp of the save's files when they were measured. */
	stamp: v.string(),
	step: v.nullable(v.number()),
	writtenAt: v.number(),
	status: v.picklist(['ok', 'incomplete', 'corrupt', 'non-finite']),
	norm: v.nullable(v.number()),
	/** The first tensor in which the verdict found a fault. It may be the optimizer's. */
	faultyTensor: v.nullable(v.string()),
	statistics: statisticsSchema,
});

export type Statistics = v.InferOutput<typeof statisticsSchema>;
export type MeasuredSave = v.InferOutput<typeof measuredSaveSchema>;

/** Beyond this many saves of a run, the records are thinned out. */
const mostRecords = 500;

/** A record's file name begins with the time, so that the names sort from oldest to newest. */
function fileNameOf({name, writtenAt}: Pick<MeasuredSave, 'name' | 'writtenAt'>, signature: string): string {
	return `${String(Math.max(0, writtenAt)).padStart(15, '0')}-${digestOf([name, signature])}.json`;
}

const directoryOf = (realRoot: string): string => path.join(runRecords(realRoot), 'statistics');

/** Stores them, and returns the name by which `readMeasuredSave` finds them. */
export async function writeMeasuredSave(realSave: string, measured: Omit<MeasuredSave, 'name'>, signature: string) {
	const record = {...measured, name: basename(realSave)};
	const fileName = fileNameOf(record, signature);
	const realRoot = dirname(realSave);
	await writeRecord(path.join(directoryOf(realRoot), fileName), record);
	await writeRecord(path.join(runRecords(realRoot), 'run.json'), {path: realRoot});
	await thinOut(directoryOf(realRoot), fileName);
	return fileName;
}

export async function readMeasuredSave(realRoot: string, fileName: string): Promise<MeasuredSave | undefined> {
	return readRecord(path.join(directoryOf(realRoot), fileName), measuredSaveSchema);
}

/** Every save of a run that has been measured, whether it is still there or not, in the order of writing. */
export async function * measuredSavesOf(realRoot: string): AsyncGenerator<MeasuredSave & {fileName: string}> {
	const files = await recordsIn(directoryOf(realRoot));
	for (const file of files.toSorted()) {
		// eslint-disable-next-line no-await-in-loop -- One can be megabytes.
		const measured = await readRecord(file, measuredSaveSchema);
		if (measured) {
			yield {...measured, fileName: path.basename(file)};
		}
	}
}

/** Drops every other record of the older half, so a long run keeps its whole span at a lower resolution. */
async function thinOut(directory: string, newFileName: string): Promise<void> {
	const files = await recordsIn(directory);
	if (files.length > mostRecords) {
		const olderHalf = files.toSorted().slice(0, files.length / 2);
		const dropped = olderHalf.filter((file, index) => index % 2 === 1 && path.basename(file) !== newFileName);
		await Promise.all(dropped.map(async file => discard(file)));
	}
}

/** A tensor, or one expert of a fused tensor, whose values are all zero or too small to have any effect. */
export const deadTensorSchema = v.object({
	tensor: v.string(),
	expert: v.optional(v.number()),
	kind: v.picklist(['zeros', 'denormals']),
});

export type DeadTensor = v.InferOutput<typeof deadTensorSchema>;

const smallestNormalFloat32 = 2 ** -126;

export function deadKindOf({max_abs: largest, nan, inf}: Statistics[string]): DeadTensor['kind'] | undefined {
	if (largest === null || largest >= smallestNormalFloat32 || nan + inf > 0) {
		return undefined;
	}

	return largest === 0 ? 'zeros' : 'denormals';
}

/** Counters and masks are often zero, so only floating-point tensors can be dead. */
export const isFloat = ({dtype = 'F32'}: Statistics[string]): boolean => /^B?F\d/.test(dtype);

export function deadTensorsIn(statistics: Statistics): DeadTensor[] {
	return Object.entries(statistics).filter(([, measured]) => isFloat(measured)).flatMap(([tensor, measured]) => {
		const parts = measured.experts ?? [measured];
		return parts.flatMap((part, index) => {
			const kind = deadKindOf(part);
			return kind ? {tensor, expert: measured.experts && index, kind} : [];
		});
	});
}
