// Gathers the statistics of a run's saves: from the state directory where it has them, and otherwise by verifying.
import type {Control} from '../../engine/control.js';
import {readStatistics, toStoredVerdict} from '../ledger/records.js';
import {type MeasuredSave, type Statistics, measuredSavesOf, readMeasuredSave} from '../ledger/statistics.js';
import {verifyAndStore} from '../ledger/verdicts.js';
import {realPath} from '../../storage/files.js';
import {dirname} from '../../storage/location.js';
import {parseSaveName} from '../../saves/names.js';
import {writeTimeOf} from '../order.js';
import type {Run} from '../read-run.js';
import {type Row, mainRows} from '../rows.js';
import {hasChanged, positionOf} from '../save.js';
import {isUnfinished} from '../status.js';

/** One save in a run's history. */
export type Sample = {
	name: string;
	step: number;
	status: string;
	norm: number | null;
	/** Absent if the trainer has rotated it away or overwritten it. */
	row?: Row;
	/** Absent if it is corrupt. */
	statistics?: Statistics;
	faultyTensor: string | null;
};

type Candidate = {name: string; step: number; writtenAt: number} & ({row: Row} | {fileName: string});

/** At most `most` saves, evenly spread over the run, oldest first. */
export async function gatherSamples(run: Run, most: number, control: Control): Promise<Sample[]> {
	const present = presentSaves(run);
	const recordsRoot = realPath(present[0] ? dirname(present[0].row.save.path) : run.root);
	const rotated = await rotatedSaves(recordsRoot, present);
	const candidates = [...rotated, ...present].toSorted((a, b) => a.step - b.step);

	const read = async (candidate: Candidate) =>
		'row' in candidate ? measure(candidate.row, control) : readMeasuredSave(recordsRoot, candidate.fileName);

	const samples: Sample[] = [];
	for (const candidate of spreadEvenly(candidates, most)) {
		const {name, step} = candidate;
		// eslint-disable-next-line no-await-in-loop -- Each verification already uses every worker.
		const measured = await read(candidate);
		if (measured) {
			samples.push({...measured, name, step});
		}
	}

	return samples;
}

/** The finished saves of the run's own series, and any later one under another name, such as `last.ckpt`. */
function presentSaves({rows}: Run): Array<Candidate & {row: Row}> {
	const main = mainRows(rows);
	const series = main.filter(({save}) => !save.isInSeries || save.series === main.at(-1)?.save.series);
	const afterSeries = rows.slice(rows.indexOf(series.at(-1)!) + 1);
	const later = afterSeries.filter(({save}) => save.kind === 'other' && !save.isLink);
	const byStep = new Map<number, Candidate & {row: Row}>();
	for (const row of [...series, ...later]) {
		const {save, status} = row;
		const step = positionOf(save);
		const holdsModel = save.metadata?.format !== undefined && !isUnfinished(status) && status !== 'husk';
		if (holdsModel && step !== undefined && !byStep.has(step)) {
			byStep.set(step, {name: save.name, step, writtenAt: writeTimeOf(save), row});
		}
	}

	return [...byStep.values()];
}

async function rotatedSaves(realRoot: string, present: Array<Candidate & {row: Row}>): Promise<Candidate[]> {
	const stored: Candidate[] = [];
	for await (const {name, step, writtenAt, fileName} of measuredSavesOf(realRoot)) {
		const {series, number} = parseSaveName(name);
		const isOfThisRun = present.some(({row: {save}}) => (save.series ?? save.name) === (series ?? name));
		const position = step ?? number;
		if (isOfThisRun && position !== undefined && !present.some(save => save.step === position)) {
			stored.push({name, step: position, writtenAt, fileName});
		}
	}

	// A save belongs to an earlier attempt if one that was written later has the same step or a lower one.
	const all = [...stored, ...present];
	return stored.filter((save, index) => !all.some((other, otherIndex) =>
		other.step <= save.step && other !== save && (other.writtenAt - save.writtenAt || otherIndex - index) > 0));
}

/** It keeps the first and the last. */
function spreadEvenly<Item>(items: Item[], most: number): Item[] {
	if (items.length <= most) {
		return items;
	}

	const stride = (items.length - 1) / Math.max(1, most - 1);
	return Array.from({length: most}, (_, index) => items[Math.round(index * stride)]!);
}

type Measured = Pick<MeasuredSave, 'norm' | 'faultyTensor'> & Pick<Sample, 'status' | 'statistics' | 'row'>;

/** Undefined if the save went or changed while it was being read. */
async function measure(row: Row, control: Control): Promise<Measured | undefined> {
	const {save} = row;
	let statistics = save.verdict && await readStatistics(save.path);
	// The statistics of version 0.1 have no checksums, and none for single experts.
	const isUsable = statistics && Object.values(statistics).every(({checksum}) => checksum !== undefined);
	if (!isUsable && row.status !== 'corrupt') {
		try {
			const verdict = await verifyAndStore(save.path, {}, control);
			statistics = verdict.statistics;
			save.verdict = toStoredVerdict(verdict);
		} catch (error) {
			if (control.signal?.aborted === true || !await hasChanged(save)) {
				throw error;
			}

			return undefined;
		}
	}

	const {status = row.status, norm = null, problems = []} = save.verdict ?? {};
	return {row, status, norm, statistics, faultyTensor: problems[0]?.tensor ?? null};
}
