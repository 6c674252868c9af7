import {mebibyte} from './targets.js';

const seconds = value => value === undefined ? '' : value.toFixed(value < 1 ? 3 : 2);
const mebibytes = bytes => (bytes / mebibyte).toFixed(0);

/** A row's results and targets, as lines of text. */
export function report({contenders, targets}, results) {
	const header = ['', 'median s', 'range s', 'CPU s', 'imports s', 'RSS MiB', 'dirty MiB'];
	const lines = Object.entries(contenders).map(([name, {skipped}]) =>
		skipped ? [name, `skipped (${skipped})`] : cells(name, results[name]));
	return [...table([header, ...lines]), '', ...reportTargets({targets}, results)];
}

export const reportTargets = ({targets}, results) => table(targets.map(target => judge(target, results)));

function cells(name, result) {
	const range = `${seconds(result.fastest)}–${seconds(result.slowest)}`;
	const times = [seconds(result.seconds), range, seconds(result.cpu), seconds(result.imports)];
	return [name, ...times, mebibytes(result.rss), mebibytes(result.dirty)];
}

function judge({label, figure, relation, bound, unit}, results) {
	// A skipped contender has no figures, and neither has a target that needs them.
	const value = figure(new Proxy(results, {get: (known, name) => known[name] ?? {}}));
	const wanted = `${relation} ${bound} ${unit}`;
	if (Number.isNaN(value)) {
		return [label, '', wanted, 'skipped'];
	}

	const holds = relation === '≤' ? value <= bound : value >= bound;
	return [label, `${value.toFixed(unit === 'MiB' ? 0 : 2)} ${unit}`, wanted, holds ? 'holds' : 'MISSED'];
}

export function table(rows) {
	const width = column => Math.max(...rows.map(row => row[column]?.length ?? 0));
	const pad = (cell, column) => column === 0 ? cell.padEnd(width(0)) : cell.padStart(width(column));
	return rows.map(row => `  ${row.map((cell, column) => pad(cell, column)).join('   ')}`);
}
