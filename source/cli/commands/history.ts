import type {Context} from '../../api/define/command.js';
import {historyCommand} from '../../api/history.js';
import type {JsonCurves} from '../../runs/curves.js';
import type {History} from '../../runs/history/result.js';
import {isEvaluation, isScore} from '../../runs/logs/tags.js';
import {formatNumber} from '../../runs/wording.js';
import {groupBy} from '../../core/collections.js';
import {listSome, plural, sparkline} from '../../core/text.js';
import {columns} from '../columns.js';
import {cliCommand} from '../command.js';

const shades = '·░▒▓█';
const curveWidth = 40;
const findingsShown = 12;
const tensorsShown = 4;

export default cliCommand({
	...historyCommand,
	async run(options, context: Context<History>, output) {
		if (output.isJson || output.host.parent) {
			return historyCommand.run(options, context);
		}

		// Reading the saves may take hours, so the curves are printed before it begins.
		let hasPrinted = false;
		const emit = (partial: History): void => {
			if (!hasPrinted) {
				output.result(partial, logLines);
			}

			hasPrinted = true;
		};

		const history = await historyCommand.run({...options, partial: true}, {...context, emit});
		emit(history);
		return history;
	},
	lines: (history, {tensor}) => saveLines(history, tensor),
});

function logLines({curves, logs}: History): string[] {
	const source = logs.length > 0
		? `From ${listSome(logs, 2)}`
		: 'No log was found. If the run has one, name it with --logs.';
	return [...curveLines(curves), source, ''];
}

/** With `tensorText`, the heat map has a row for each tensor whose name contains it, and otherwise for each layer. */
function saveLines(history: History, tensorText: string | undefined): string[] {
	const sections = [heatMapLines(history, tensorText), findingLines(history)];
	return sections.filter(lines => lines.length > 0).flatMap(lines => ['', ...lines]).slice(1);
}

function curveLines(curves: JsonCurves): string[] {
	const format = (value: number | null): string => value === null ? 'NaN' : formatNumber(value, 4);
	// How long an evaluation took, and the totals that a trainer logs at its end, say nothing of the model.
	const shown = Object.entries(curves).filter(([name, points]) =>
		points.length > 0 && (isScore(name) || (points.length > 1 && !isEvaluation(name))));
	return columns(shown.map(([name, points]) => {
		const at = ([step, value]: JsonCurves[string][number]): string => `${format(value)} at step ${step}`;
		return points.length === 1
			? [name, '', at(points[0]!)]
			: [name, sparkline(evenlySpaced(points), curveWidth), `${at(points[0]!)}, ${at(points.at(-1)!)}`];
	}));
}

/** A long curve is thinned but for its end, so its values are first put in cells of equal width in steps. */
function evenlySpaced(points: JsonCurves[string]): Array<number | null> {
	const [first, last] = [points[0]![0], points.at(-1)![0]];
	const cells = groupBy(points, ([step]) => Math.floor((step - first) * curveWidth / (last - first + 1)));
	return [...cells.values()].map(cell => Math.max(...cell.map(([, value]) => value ?? Number.NaN)));
}

function heatMapLines({saves, layers}: History, tensorText: string | undefined): string[] {
	const tensors = layers.flatMap(layer => layer.tensors).filter(({name}) => name.includes(tensorText ?? ''));
	const rows = tensorText === undefined ? layers : tensors;
	if (rows.length === 0) {
		return tensorText === undefined ? [] : [`No tensor has ${tensorText} in its name.`];
	}

	const sizes = rows.flatMap(({changes}) => changes.flatMap(change => change ? Math.abs(change) : []));
	const median = sizes.toSorted((a, b) => a - b)[Math.floor(sizes.length / 2)] ?? 1;
	const cells = rows.map(({name, norms, changes}) => [
		name,
		formatNumber(norms.find(norm => norm !== null)),
		formatNumber(norms.findLast(norm => norm !== null)),
		changes.slice(1).map((change, index) => norms[index + 1] === null ? '✖' : shadeOf(change, median)).join(''),
	]);
	const headings = [tensorText === undefined ? 'LAYER' : 'TENSOR', 'FIRST NORM', 'LAST NORM', 'CHANGE PER STEP'];
	const span = `${plural(saves.length, 'save')}, from step ${saves[0]?.step} to ${saves.at(-1)?.step}`;
	return [
		...columns([headings, ...cells], [1, 2]),
		`${span}: · still, ░ slow, ▒ usual, ▓ fast, █ very fast, ✖ not measured`,
	];
}

/** Each shade covers a factor of ten, with the median change in the middle of `▒`. */
function shadeOf(change: number | null, median: number): string {
	if (change === null || change === 0) {
		return change === null ? ' ' : shades[0]!;
	}

	const level = 2 + Math.round(Math.log10(Math.abs(change) / median));
	return shades[Math.max(1, Math.min(shades.length - 1, level))]!;
}

function findingLines({saves, findings, last_good: lastGood, resume}: History): string[] {
	if (findings.length === 0) {
		return [`No findings in ${plural(saves.length, 'save')}.`];
	}

	const shown = findings.slice(0, findingsShown);
	const cells = shown.flatMap(({save, kind, message, tensors}) => [
		[save ?? 'the log', kind, message],
		...tensors.slice(1, tensorsShown).map(tensor => ['', '', `  ${tensor.message}`]),
	]);
	const lines = columns([['FIRST SEEN IN', 'FINDING', ''], ...cells]);
	if (findings.length > shown.length) {
		lines.push(`and ${findings.length - shown.length} more, which --json lists`);
	}

	lines.push('');
	if (lastGood) {
		lines.push(`The last save before the trouble is ${lastGood.name}, at step ${lastGood.step}.`);
	}

	return [...lines, resume ?? ''];
}
