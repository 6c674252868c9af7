import path from 'node:path';
import {formatSize, plural, printable} from '../../text/format.js';
import type {Snapshot} from '../session.js';
import {formatAgo, formatNumber} from '../../runs/wording.js';
import {
	bar, level, sparkline, squeeze,
} from '../draw/charts.js';
import {
	accent, bad, bold, caution, contrast, dim, good, type Style,
} from '../draw/style.js';
import {
	type Size, clamp, clip, fitting, oneLine, spread, widthOf,
} from '../draw/text.js';

const gap = '    ';

/** Where to resume from, whether the next saves fit, how the run is going, and what is wrong. */
export function drawHeader(snapshot: Snapshot, {width, height}: Size, isReadOnly = false): string[] {
	const isRoomy = height >= 13;
	const alerts = drawAlerts(snapshot, width, height >= 30 ? 2 : 1);
	// With room to spare the alerts' lines are always there, so that the list does not jump.
	return [drawTitle(snapshot, width, isReadOnly), drawGauges(snapshot, width), ...(isRoomy ? [drawTrends(snapshot, width), ...alerts] : alerts.filter(Boolean))];
}

export function drawTitle({root, rows, resume, worldSize, now}: Snapshot, width: number, isReadOnly = false): string {
	const name = printable(path.join(path.basename(path.dirname(root)), path.basename(root)));
	const format = rows.findLast(({save}) => save.metadata?.format)?.save.metadata?.format;
	const metadata = [format, worldSize === undefined ? undefined : plural(worldSize, 'rank')].filter(Boolean).map(fact => dim(` · ${fact}`)).join('');
	const mode = isReadOnly ? caution(' · read-only') : '';
	const answers = resume
		? [`resume from ${bold(printable(resume.save.name))}, ${formatAgo(now - resume.save.changedAt)}`, `resume from ${bold(printable(resume.save.name))}`].map(text => good(text))
		: [rows.length > 0 ? caution('none verified yet') : ''];
	const right = fitting(Math.max(width - 34, width / 2), answers);
	const left = fitting(width - widthOf(right) - 2, [`${bold('ckptop')}  ${name}${metadata}${mode}`, `${bold('ckptop')}  ${name}${mode}`, name, printable(path.basename(root)), bold('ckptop')]);
	return widthOf(right) > width - 8 ? clip(right, width, 'start') : spread(left, right, width);
}

// Coarse, so that the screen is not redrawn for every megabyte.
function roughSize(bytes: number): string {
	const gibibytes = bytes / (2 ** 30);
	return gibibytes >= 1 && gibibytes < 1000 ? `${Number(gibibytes.toFixed(gibibytes < 10 ? 1 : 0))} GiB` : formatSize(gibibytes < 1 ? Math.round(gibibytes * 64) * (2 ** 24) : bytes);
}

function drawGauges({memory, disk, now}: Snapshot, width: number): string {
	const memoryStyle = memory.hostAvailable < memory.floor || memory.available < 0.05 * memory.total ? bad : accent;
	const {saves, fullAt, isRotating, free = 0, total = 1} = disk ?? {};
	const diskStyle = saves === undefined || saves > 2 ? accent : (saves === 0 ? bad : caution);
	const room = saves === undefined ? ' free' : `: ${saves > 999 ? '999+ saves' : plural(saves, 'save')}`;
	const when = isRotating ? ', rotating' : formatWhen(fullAt, now);

	const line = (cells: number, memoryText: string, diskText: string): string => {
		const gauge = (used: number, style: Style): string => cells > 0 ? `${bar(used, cells, style)} ` : '';
		const ram = `${dim('RAM')} ${gauge(1 - (memory.available / memory.total), memoryStyle)}${roughSize(memory.available)}${memoryText}`;
		return disk ? `${ram}${cells > 6 ? gap : '  '}${dim('disk')} ${gauge(1 - (free / total), diskStyle)}${roughSize(free)}${diskText}` : ram;
	};

	const floor = ` free${memory.available < memory.hostAvailable ? ' in the cgroup' : `, floor ${roughSize(memory.floor)}`}`;
	return fitting(width, [
		...[24, 14, 8, 6].map(cells => line(cells, floor, room + when)),
		...[12, 8, 5].map(cells => line(cells, ' free', room + when)),
		line(5, '', room),
		line(0, '', room),
		line(0, '', ''),
	]);
}

function formatWhen(time: number | undefined, now: number): string {
	const days = ((time ?? Infinity) - now) / 86_400_000;
	if (days < 0.9) {
		// To ten minutes, which is more than the forecast knows.
		return `, full at ${new Date(Math.ceil(time! / 600_000) * 600_000).toTimeString().slice(0, 5)}`;
	}

	return days < 100 ? `, full in ${plural(Math.round(days), 'day')}` : '';
}

/** The curves that the run has at least two points of. */
export function trendsOf({points}: Snapshot): Array<{name: string; values: number[]; digits: number; style: Style}> {
	return ([{name: 'loss', digits: 4, style: accent}, {name: 'norm', digits: 5, style: contrast}] as const)
		.map(trend => ({...trend, values: points.map(point => point[trend.name] ?? Number.NaN).filter(value => Number.isFinite(value))}))
		.filter(({values}) => values.length > 1);
}

function drawTrends(snapshot: Snapshot, width: number): string {
	const {memory} = snapshot;
	const series = trendsOf(snapshot);
	const hasMemory = width >= 70 || series.length === 0;
	const cells = clamp(Math.floor(width / Math.max(1, series.length + Number(hasMemory))) - 16, 3, 60);
	const trends = series.map(({name, values, digits, style}) => `${dim(name)} ${style(sparkline(values, cells))} ${formatNumber(values.at(-1), digits)}`);
	// On the scale of all memory, so that the floor has a height of its own.
	const free = squeeze([...memory.history], cells - 2, Math.min).map(bytes => (bytes < memory.floor ? bad : good)(level(bytes / memory.total))).join('');
	return [...trends, ...(hasMemory ? [`${dim('free RAM')} ${free} ${dim('floor')} ${caution(level(memory.floor / memory.total))}`] : [])].join(width >= 70 ? gap : '  ');
}

function drawAlerts({alerts}: Snapshot, width: number, count: number): string[] {
	return Array.from({length: count}, (_, index) => {
		const more = index === count - 1 && alerts.length > count ? `+${alerts.length - count}${width < 60 ? '' : ', ! shows all'}` : '';
		return alerts[index] ? bold(bad(spread(`▲ ${oneLine(alerts[index].message)}`, more, width))) : '';
	});
}
