// Gathers the statistics of a run's saves: from the state directory where it has them, and otherwise by verifying.
import type {Control} from '../../engine/control.js';
import {readStatisticsTable} from '../ledger/verdicts.js';
import {type MeasuredSave, measuredSavesOf} from '../ledger/saves.js';
import {type StatisticsTable, tableOf, tensorsIn} from '../ledger/statistics-table.js';
import {parseSaveName} from '../../saves/names.js';
import {rollbackOver} from '../logs/run-log.js';
import {writeTimeOf} from '../order.js';
import type {OpenRun} from '../open-run.js';
import {type Row, mainRows} from '../rows.js';
import {positionOf} from '../save.js';
import {isUnfinished} from '../status.js';

/** One save in a run's history. */
export type Sample = {
	name: string;
	step: number;
	status: string;
	norm: number | null;
	/** Absent if the trainer has rotated it away or overwritten it. */
	row?: Row;
	faultyTensor: string | null;
	faultyExpert?: number;
};

export type Candidate = {name: string; step: number; writtenAt: number; metrics?: Row['metrics']}
	& ({row: Row} | {read: () => Promise<Measured>});

/** The run's saves, those that were rotated away too, oldest first. None is read. */
export async function listCandidates(run: OpenRun): Promise<Candidate[]> {
	const present = presentSaves(run);
	return [...await rotatedSaves(run, present), ...present].toSorted((a, b) => a.step - b.step);
}

/** Undefined if the save went or changed while it was being read. A corrupt one has no table. */
export async function takeSample(
	run: OpenRun,
	candidate: Candidate,
	control: Control,
): Promise<{sample: Sample; table?: StatisticsTable} | undefined> {
	const measured = await ('row' in candidate ? measure(run, candidate.row, control) : candidate.read());
	if (!measured) {
		return undefined;
	}

	const {table, ...figures} = measured;
	const {faultyTensor} = figures;
	const faultyExpert = table && faultyTensor !== null ? expertWithNan(table, faultyTensor) : undefined;
	return {sample: {...figures, faultyExpert, name: candidate.name, step: candidate.step}, table};
}

function expertWithNan(table: StatisticsTable, tensor: string): number | undefined {
	const {row = 0, experts = 0} = [...tensorsIn(table)].find(({name}) => name === tensor) ?? {};
	const expert = table.nan.subarray(row + 1, row + 1 + experts).findIndex(count => count > 0);
	return expert === -1 ? undefined : expert;
}

/** The finished saves of the run's own series, and any later one under another name, such as `last.ckpt`. */
function presentSaves({rows}: OpenRun): Array<Candidate & {row: Row}> {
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
			byStep.set(step, {name: save.name, step, writtenAt: writeTimeOf(save), metrics: row.metrics, row});
		}
	}

	return [...byStep.values()];
}

async function rotatedSaves(run: OpenRun, present: Array<Candidate & {row: Row}>): Promise<Candidate[]> {
	const {ledger, scores, log} = run;
	const stored: Candidate[] = [];
	const identities = present.flatMap(({row}) => row.save.metadata?.identity ?? []);
	for (const save of await measuredSavesOf(ledger, identities)) {
		const {name, step, writtenAt, status, norm, faultyTensor} = save;
		const {series, number} = parseSaveName(name);
		const isOfThisRun = present.some(({row}) => (row.save.series ?? row.save.name) === (series ?? name));
		const position = step ?? number;
		if (isOfThisRun && position !== undefined && !present.some(other => other.step === position)
			&& !rollbackOver(log, position, writtenAt)) {
			const read = async () => ({status, norm, faultyTensor, table: await save.readStatistics()});
			stored.push({name, step: position, writtenAt, metrics: scores.of(save.identity).metrics, read});
		}
	}

	// A save belongs to an earlier attempt if one that was written later has the same step or a lower one.
	const all = [...stored, ...present];
	return stored.filter((save, index) => !all.some((other, otherIndex) =>
		other.step <= save.step && other !== save && (other.writtenAt - save.writtenAt || otherIndex - index) > 0));
}

/** It keeps the first and the last. */
export function spreadEvenly<Item>(items: Item[], most: number): Item[] {
	if (items.length <= most) {
		return items;
	}

	const stride = (items.length - 1) / Math.max(1, most - 1);
	return Array.from({length: most}, (_, index) => items[Math.round(index * stride)]!);
}

type Measured = Pick<MeasuredSave, 'norm' | 'faultyTensor'> & Pick<Sample, 'status' | 'row'>
	& {table?: StatisticsTable};

async function measure(run: OpenRun, row: Row, control: Control): Promise<Measured | undefined> {
	const {save} = row;
	let table = save.verdict && await readStatisticsTable(save.path);
	if (!table && row.status !== 'corrupt') {
		const verdict = await run.verify(row, control);
		if (!verdict) {
			return undefined;
		}

		table = verdict.statistics && tableOf(verdict.statistics);
	}

	const {status = row.status, norm = null, problems = []} = save.verdict ?? {};
	return {row, status, norm, table, faultyTensor: problems[0]?.tensor ?? null};
}
