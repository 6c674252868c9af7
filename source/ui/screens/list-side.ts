import {printable} from '../../text/format.js';
import type {Job} from '../../jobs/queue.js';
import type {Row} from '../../runs/rows.js';
import type {Snapshot} from '../session.js';
import {formatNumber} from '../../runs/wording.js';
import {chart} from '../draw/charts.js';
import {indent, panel} from '../draw/panel.js';
import {bold, dim} from '../draw/style.js';
import {type Size, clip, oneLine} from '../draw/text.js';
import {drawVerdict, propertiesOf} from './details-pages.js';
import {trendsOf} from './header.js';
import {describeJob, jobLook} from './job-text.js';

const summaryHeight = 14;
const chartHeight = 8;
const leastJobsHeight = 4;

/** Beside the list in a wide terminal: the checkpoint under the cursor, the run's curves, and the latest jobs. */
export function drawSide(row: Row | undefined, snapshot: Snapshot, jobs: Job[], {width, height}: Size): string[] {
	const inner = width - 4;
	const properties = row ? propertiesOf(row, undefined, snapshot).map(([name, value]) => dim(name!.padEnd(8)) + printable(value!)) : [];
	const summary = row ? [...drawVerdict(row, snapshot, inner).slice(0, 5), '', ...properties] : [];
	const rest = height - summaryHeight;
	const hasJobs = rest >= leastJobsHeight;
	const lines = panel({title: bold(printable(row?.save.name ?? ''))}, indent(summary), {width, height: hasJobs ? summaryHeight : height});

	for (const {name, values, digits, style} of trendsOf(snapshot).slice(0, Math.max(0, Math.floor((rest - leastJobsHeight) / chartHeight)))) {
		const range = `${formatNumber(Math.min(...values), digits)} to ${formatNumber(Math.max(...values), digits)}`;
		const curve = chart(values, {width: inner, height: chartHeight - 2}).map(line => style(line));
		lines.push(...panel({title: bold(name), corner: dim(range)}, indent(curve), {width, height: chartHeight}));
	}

	const room = height - lines.length;
	const latest = jobs.slice(2 - room).toReversed().map(job => {
		const {glyph, style} = jobLook(job);
		return clip(`${style(glyph)} ${job.kind} ${printable(job.subject)}  ${dim(oneLine(describeJob(job)))}`, inner);
	});
	return hasJobs ? [...lines, ...panel({title: bold('jobs')}, indent(latest), {width, height: room})] : lines;
}
